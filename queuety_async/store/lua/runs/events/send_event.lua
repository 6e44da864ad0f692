-- Deliver an event to a run, which must be a machine unless it is a `signal`. If the envelope is
-- `awaited`, the sender is told when the run next comes to rest (watchers.lua).
--
-- Reply  delivery.lua's, or {"not_found", whether the id is a workflow's}
local delivery, commits = use("delivery"), use("commits")

return function(id, envelope, signal, judges, verdict)
  local run = commits.open(id)
  if not run or not signal and use("runs").row(run).generated then
    return { "not_found", run ~= nil }
  elseif envelope.awaited then
    envelope.awaited = nil
    use("watchers").add_to_change(run, use("watchers").REST)
  end
  return delivery.receive(run, envelope, true, judges, verdict)
end
