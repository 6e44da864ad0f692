-- Start a job that `expires`, unless it is too late for that. From now on it does not expire.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local job_states, timers = use("job_states"), use("timers")

return function(token, id, terms)
  if not use("leases").holds(token) then
    return { "lease_lost" }
  end
  local expiry = use("job_timers").member("expiry", id, terms)
  if timers.take(expiry) then
    use("control_job")(id, "expire", nil, terms)
  end
  timers.cancel(expiry)
  return { job_states.live(job_states.read(id)) and "committed" or "stale" }
end
