-- Close an unused shard to all but importers (batch.lua), for the export `id`. With `dry_run`, only
-- ask. `names` are the keys that an unused shard lacks.
--
-- Reply  "begun", also if this import began earlier; "done"; "in use"; or "another" import's
return function(id, names, dry_run)
  local meta = redis.call("HMGET", keys.meta, "import", "moving")
  if meta[1] == id then
    return meta[2] == "import" and "begun" or "done", true
  elseif meta[2] == "import" then
    return "another", true
  end
  for _, name in ipairs(names) do
    if redis.call("EXISTS", use("batch").prefix .. name) == 1 then
      return "in use", true
    end
  end
  if redis.call("XLEN", keys.outbox) > 0 then
    return "in use", true
  elseif not dry_run then
    redis.call("HSET", keys.meta, "import", id, "import:done", 0, "moving", "import")
    redis.call("HDEL", keys.meta, "archive:old_runs")
  end
  return "begun", dry_run
end
