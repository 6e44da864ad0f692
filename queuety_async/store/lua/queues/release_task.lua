-- Let go of a claimed task without running it: "drop" it, or "move" it to a lane, at once or
-- after `delay_ms`.
--
-- Reply  false if the lease is lost and nothing was written
local lanes, tasks = use("lanes"), use("tasks")

-- The claim marked the entry as a processing job, though there may be no such job. Its ref is
-- read from the entry, since the worker cannot send back one that is not text.
local function unmark(lane, entry)
  local found = redis.call("XRANGE", lanes.key(lane), entry, entry)[1]
  if found and redis.call("HEXISTS", keys.jobs, found[2][2]) == 0 then
    redis.call("HDEL", keys.job_states, found[2][2])
  end
end

return function(token, lane, entry, ref, how, destination, resumption, delay_ms)
  if not use("leases").holds(token) then
    return false
  end
  use("claimed").finish(lane, entry)
  if delay_ms then
    tasks.delay(destination, ref, use("batch").now + delay_ms, resumption)
  elseif how == "move" then
    tasks.push(destination, ref, resumption)
  else
    unmark(lane, entry)
    tasks.forget_wake(ref)
  end
  return true
end
