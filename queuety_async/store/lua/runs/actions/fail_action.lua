-- End an attempt that did not succeed: try again later, take `on_error`, or fail the run.
--
-- `failure` is {error, error_fields, report, delay_ms}. Without a delay there is no retry.
-- Without an error the handler only asked to wait, which spends no attempt.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
--        {"question", question}  nothing written
local attempts, batch, lifecycle = use("attempts"), use("batch"), use("lifecycle")
local runs, timeline = use("runs"), use("timeline")

local function take_on_error(run, action, row, failure)
  local envelope = { event = "error", payload = failure.error_fields }
  envelope.remains = not row.generated and use("interruptions").remains(run, action)
  lifecycle.close_action(run, action)
  if action == run then
    use("transitions").take(run, envelope, row.on_error)
  else
    use("microsteps").take(run, envelope, { { transition = row.on_error } })
  end
end

return attempts.fenced(function(run, attempt, failure, verdict)
  local is_last = run.more.unsettled and not failure.delay_ms
  local overtaking = is_last and attempts.settle_first(run, attempt, verdict)
  if overtaking then
    return overtaking, true
  end
  local action = attempt.action or run
  local more, row = action.more, runs.row(run, action)
  attempts.begin(run, attempt)
  use("clear")(action, "attempt_ends")
  if failure.error then
    more.attempt, more.failures = attempt.number, (more.failures or 0) + 1
    timeline.note_of(run, action, wire.Failed{
      attempt = attempt.number, duration_us = attempt.elapsed_us, error = failure.error,
      report = failure.report or "",
    })
  else
    timeline.note_of(run, action, { "interrupted", attempt.number, "retry_after" })
  end
  if more.aborting then
    use("aborts").go_on(run)
  elseif failure.delay_ms then
    local ref = runs.ref(run, action.fencing_token)
    use("tasks").delay(row.action.lane, ref, batch.now + failure.delay_ms)
  elseif row.on_error then
    take_on_error(run, action, row, failure)
  else
    action.fencing_token = 0
    if action ~= run then
      -- A chart's status names its first action as the one that failed.
      run.more.actions = use("many").joined({ action }, runs.other_actions(run, action) or {})
    end
    lifecycle.fail(run, failure.error)
  end
  return attempts.commit(run, attempt)
end)
