-- Enqueue jobs that are due now and claim no key. `items` is {id, spec, ...}.
--
-- Reply  true
local lanes = use("lanes")

return function(lane, items)
  local key, call = lanes.key(lane), redis.call
  for position = 1, #items, 2 do
    local entry = call("XADD", key, "*", "t", items[position])
    items[position + 1] = entry .. "\n" .. items[position + 1]
  end
  if #items == 2 then
    -- Setting up a module would be a twentieth of a lone call.
    call("HSET", keys.jobs, items[1], items[2])
  else
    use("many").write("HSET", keys.jobs, items)
  end
  lanes.mark_ready(lane)
  return true
end
