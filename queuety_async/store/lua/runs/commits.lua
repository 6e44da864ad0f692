-- The two ends of a change to a run: what was overdue comes first, and what became due follows.
local saving = use("saving")
local commits = {}

function commits.make(run, verdict)
  local more = run.more
  if more.mail or more.timers or more.deadline or more.unsettled or more.blocked then
    use("catching_up")(run, verdict)
  end
  saving.save(run)
end

-- Load a run in order to change it.
function commits.open(id)
  local run = saving.load(id)
  if run and run.saved_due and run.saved_due <= use("batch").now and not run.more.expires then
    commits.make(run)
  end
  return run
end

return commits
