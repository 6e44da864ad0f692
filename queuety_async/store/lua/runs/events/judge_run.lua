-- Serve a verdict task: apply the verdict, if one is given, and go on through the mailbox.
--
-- Reply  {"question", question}   the task goes on; call again with a verdict
--        {"committed"}            no envelope needs one now, and the task is finished
--        {"lease_lost"}
local saving = use("saving")

return function(token, lane, entry, id, verdict)
  if not use("leases").holds(token) then
    return { "lease_lost" }
  end
  local run = saving.load(id)
  if run then
    run.has_judge = true
    local envelope, numbers = use("catching_up")(run, verdict)
    run.more.judging = envelope and run.rev or nil
    saving.save(run)
    if envelope then
      return { "question", use("transitions").question(run, envelope, numbers, verdict) }
    end
  end
  use("claimed").finish(lane, entry)
  return { "committed" }
end
