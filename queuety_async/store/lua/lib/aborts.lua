-- End a run early by way of states that tidy up: a row's `on_cancel` and `on_deadline`.
--
-- If the row is `patient`, a cancellation waits for the action in flight. Until then
-- `run.more.aborting` is the state to go to, and lib/transitions diverts the run there.
local lifecycle, runs, timeline = use("lifecycle"), use("runs"), use("timeline")
local aborts = {}

function aborts.go(run, target, reason)
  lifecycle.revoke_action(run, reason)
  local more = run.more
  more.aborting, more.paused, more.error, more.expires = nil, nil, nil, nil
  use("transitions").take(run, { event = reason, payload = {} }, target)
end

-- For a run whose action has just let go of its permit without moving on.
function aborts.go_on(run)
  lifecycle.close_action(run)
  aborts.go(run, run.more.aborting, "cancelled")
end

-- Returns false if the run has already ended for good.
function aborts.cancel(run)
  local row, more = runs.row(run), run.more
  if runs.has_ended(run) and not (runs.is_retryable(run) or row.on_cancel) then
    return false
  elseif row.unwinding and runs.has_ended(run) then
    -- To end here would leave compensations owed for ever, so the one that gave up runs again.
    more.error, more.failures, more.paused = nil, nil, nil
    timeline.note(run, { "status", "retried" })
    lifecycle.start_action(run)
    return true
  elseif more.aborting or row.unwinding then
    return true
  elseif not row.on_cancel then
    lifecycle.cancel(run)
    return true
  end
  timeline.note(run, { "status", "cancelling" })
  lifecycle.cancel_children(run)
  if not row.patient or run.permit == 0 then
    aborts.go(run, row.on_cancel, "cancelled")
    return true
  end
  more.aborting, more.paused = row.on_cancel, nil
  if more.fan then
    use("fans").drain(run)
    use("fans").advance(run)
  else
    local lane, ref = row.action.lane, runs.ref(run)
    runs.on_save(run, function()
      use("tasks").hurry(lane, ref)
    end)
  end
  return true
end

return aborts
