-- Advance a schedule from the state `seen` to `next`, and apply its effect if one is given.
-- The states are Python's JSON, so of several workers that saw the same one, only one wins.
--
-- Reply  whether this call advanced it
return function(name, seen, next_state, effect)
  if (redis.call("HGET", keys.schedules, name) or "") ~= seen then
    return false
  end
  if effect and effect[1] == "enqueue" then
    -- An ordered job belongs on the shard of its key.
    use("effects").commit({ effect })
  elseif effect then
    use("effects").apply(effect[1], effect[2], effect[3])
  end
  redis.call("HSET", keys.schedules, name, next_state)
  return true
end
