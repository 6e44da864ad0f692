-- The shard's one sorted set of things to do later. A member is "kind\nsubject";
-- ops/fire_timer knows the kinds.
local batch, hints = use("batch"), use("hints")
local timers = {}
local added = 0

function timers.set(member, due)
  -- The fraction keeps the order of timers that one batch sets for the same millisecond.
  added = math.min(added + 1, 2000)
  redis.call("ZADD", keys.timers, due + added / 2048, member)
  hints.upkeep(due)
end

function timers.cancel(member)
  return redis.call("ZREM", keys.timers, member) == 1
end

-- Remove a timer if it is due. Only one caller gets true.
function timers.take(member)
  local due = redis.call("ZSCORE", keys.timers, member)
  return due and tonumber(due) < batch.now + 1 and timers.cancel(member)
end

return timers
