-- End an attempt of a job: complete it, bury it, or delay it for a retry.
--
-- `ending` is Python's `Ending`. A job that is to be retried keeps its place in its order.
-- The job of an erased run is deleted instead of being buried.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local batch, job_states, jobs = use("batch"), use("job_states"), use("jobs")

return function(token, lane, entry, id, ending)
  if not use("leases").holds(token) then
    return { "lease_lost" }
  end
  use("claimed").finish(lane, entry)
  local is_live = job_states.live(job_states.read(id))
  if ending.order and not (is_live and ending.status == "delayed") then
    use("order").leave(ending.order, id)
  end
  if not is_live then
    return { "stale" }
  end
  if ending.status == "buried" and use("belongings").outlives_its_run(id) then
    jobs.ended(id, "buried", ending)
    jobs.erase(id, ending)
    return { "committed" }
  end
  local stamp = ending.status == "buried" and use("stamps").next() or nil
  job_states.write(id, ending.status, ending.lane, stamp, ending.detail)
  if ending.status == "delayed" then
    use("tasks").delay(ending.lane, id, batch.now + ending.delay_ms)
    return { "committed" }
  end
  jobs.ended(id, ending.status, ending)
  if stamp then
    use("index").add(jobs.dead_bucket(ending.lane), stamp .. id)
  else
    redis.call("UNLINK", jobs.side_key(id))
  end
  use("effects").commit(ending.effects or {})
  return { "committed" }
end
