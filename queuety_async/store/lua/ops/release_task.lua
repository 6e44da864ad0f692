-- Let go of a claimed task without running it: "drop" it, "park" it, or "move" it to a lane.
--
-- Reply  false if the lease is lost and nothing was written
local tasks = use("tasks")

return function(token, lane, entry, ref, how, destination, history)
  if not use("leases").holds(token) then
    return false
  end
  use("lanes").finish(lane, entry)
  if how == "park" then
    tasks.park(destination, ref, history)
  elseif how == "move" then
    tasks.push(destination, ref, history)
  elseif redis.call("HEXISTS", keys.jobs, ref) == 0 then
    -- The claim marked it as processing, though its job had been deleted.
    redis.call("HDEL", keys.job_states, ref)
  end
  return true
end
