-- The shard's things to do later. A member is "kind\nsubject"; fire_timers.lua knows the kinds.
--
-- Jobs' timers have a sorted set of their own, so that a burst of them delays no other. Format 1
-- kept them among the rest.
local batch, hints = use("batch"), use("hints")
local timers = {}
local added = 0
-- By how their kinds begin.
local OF_JOBS = { ["jobs\n"] = true, ["kept\n"] = true, expir = true }

local function key_of(member)
  local of_jobs = string.find(member, "^task\n[^\n]*\n[^/\n]*\n")
    or OF_JOBS[string.sub(member, 1, 5)]
  return of_jobs and keys.job_timers or keys.timers
end

-- The fraction keeps the order of timers that one batch sets for the same millisecond.
local function score(due)
  added = math.min(added + 1, 2000)
  return due + added / 2048
end

function timers.set(member, due)
  redis.call("ZADD", key_of(member), score(due), member)
  hints.upkeep(due)
end

function timers.set_for_jobs(members, dues)
  local scored, soonest = {}, math.huge
  for position, due in ipairs(dues) do
    scored[2 * position - 1], scored[2 * position] = score(due), members[position]
    soonest = math.min(soonest, due)
  end
  use("many").write("ZADD", keys.job_timers, scored)
  hints.upkeep(soonest)
end

function timers.cancel(member)
  local key = key_of(member)
  return redis.call("ZREM", key, member) == 1
    or key ~= keys.timers and redis.call("ZREM", keys.timers, member) == 1
end

-- Remove a timer if it is due. Only one caller gets true.
function timers.take(member)
  local due = redis.call("ZSCORE", key_of(member), member)
    or redis.call("ZSCORE", keys.timers, member)
  return due and tonumber(due) < batch.now + 1 and timers.cancel(member)
end

return timers
