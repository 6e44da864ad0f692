-- Put aside the action of a paused run, which `resume` enqueues again.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local attempts, lifecycle, runs = use("attempts"), use("lifecycle"), use("runs")

return function(attempt)
  local run, refusal = attempts.open(attempt)
  if not run then
    return attempts.refuse(attempt, refusal)
  end
  lifecycle.start_action(run)
  runs.save(run)
  use("lanes").finish(attempt.lane, attempt.entry)
  return { "committed" }
end
