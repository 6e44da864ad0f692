-- Put aside the action of a paused run, which `resume` enqueues again, or of one that is being
-- cancelled.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local attempts, lifecycle = use("attempts"), use("lifecycle")

return attempts.fenced(function(run, attempt)
  if run.more.aborting then
    use("aborts").go_on(run)
  else
    lifecycle.start_action(run, attempt.action)
  end
  return attempts.commit(run, attempt)
end)
