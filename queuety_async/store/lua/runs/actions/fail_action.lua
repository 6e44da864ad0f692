-- End an attempt that did not succeed: try again later, take `on_error`, or fail the run.
--
-- `failure` is {error, error_fields, report, delay_ms}. Without a delay there is no retry.
-- Without an error the handler only asked to wait, which spends no attempt.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local attempts, batch, lifecycle = use("attempts"), use("batch"), use("lifecycle")
local runs, commits, timeline = use("runs"), use("commits"), use("timeline")

return attempts.fenced(function(run, attempt, failure)
  local more, row = run.more, runs.row(run)
  attempts.begin(run, attempt)
  use("clear")(run, "attempt_ends")
  if failure.error then
    more.attempt, more.failures = attempt.number, (more.failures or 0) + 1
    local report = failure.report or ""
    timeline.note(run, { "failed", attempt.number, attempt.elapsed_us, failure.error, report })
  else
    timeline.note(run, { "interrupted", attempt.number, "retry_after" })
  end
  if more.aborting then
    use("aborts").go_on(run)
  elseif failure.delay_ms then
    use("tasks").delay(row.action.lane, runs.ref(run), batch.now + failure.delay_ms)
  elseif row.on_error then
    local envelope = { event = "error", payload = failure.error_fields }
    envelope.remains = not row.generated and use("interruptions").remains(run)
    lifecycle.close_action(run)
    use("transitions").take(run, envelope, row.on_error)
  else
    lifecycle.fail(run, failure.error)
  end
  commits.make(run)
  use("lanes").finish(attempt.lane, attempt.entry)
  return { "committed" }
end)
