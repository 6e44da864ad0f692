-- Delete an undelivered event, or a job in any status. A job that has yet to tell of an ending is
-- only disowned. `terms` are the job's.
--
-- Reply  true
local belongings, job_states = use("belongings"), use("job_states")

return function(id, terms)
  if belongings.is_event(id) then
    use("undelivered").remove(id)
  elseif not (belongings.tells_ending(id) and job_states.live(job_states.read(id))) then
    use("control_job")(id, "cancel", nil, terms)
    use("control_job")(id, "purge", nil, terms)
    use("jobs").erase(id, terms)
  end
  belongings.remove(id)
  return true
end
