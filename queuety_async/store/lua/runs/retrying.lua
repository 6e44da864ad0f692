-- Have a run that failed go on from where it stands.
local clear, lifecycle = use("clear"), use("lifecycle")
local runs, timeline = use("runs"), use("timeline")

return function(run)
  local unarmed = run.more.unarmed
  clear(run, "restarts")
  timeline.note(run, { "status", "retried" })
  if run.more.leaves then
    for _, action in ipairs(run.more.actions or {}) do
      clear(action, "restarts")
    end
    run.status = "running"
    run.more.unsettled = run.more.unsettled or { steps = 0, since = run.visit }
  elseif unarmed then
    lifecycle.arrive(run)
  elseif runs.row(run).action then
    lifecycle.start_action(run)
  else
    lifecycle.wait(run)
  end
end
