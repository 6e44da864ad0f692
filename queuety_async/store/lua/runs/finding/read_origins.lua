-- Read what puts runs in order, which is much less than their rows.
--
-- Reply  for each of `run_keys`, its definition's id and then its stamp; or "" if it is gone
return function(run_keys)
  local origins = {}
  for position, key in ipairs(run_keys) do
    origins[position] = redis.call("HGET", key, "origin") or ""
  end
  return origins, true
end
