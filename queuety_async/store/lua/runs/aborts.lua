-- End a run early: at once, or by the states that tidy up, a row's `on_cancel` and `on_deadline`.
--
-- If the state `finishes_first` (stored as `patient`), a cancellation waits for the action in
-- flight. Until then `run.more.aborting` is the state to go to, and transitions.lua diverts the run
-- there.
local lifecycle, runs, timeline = use("lifecycle"), use("runs"), use("timeline")
local aborts = {}

-- Cancel the run where it stands, with no tidying up.
function aborts.at_once(run)
  for _, action in ipairs(runs.actions(run)) do
    lifecycle.revoke_action(run, "cancelled", action)
  end
  if run.more.leaves then
    use("microsteps").leave(run, use("configuration").all(run))
  end
  run.more.error = nil
  lifecycle.finish(run, "cancelled")
end

function aborts.go(run, target, reason)
  lifecycle.revoke_action(run, reason)
  use("clear")(run, "restarts")
  use("transitions").take(run, { event = reason, payload = {} }, target)
end

-- For a run whose action has just let go of its fencing token without moving on.
function aborts.go_on(run)
  lifecycle.close_action(run)
  aborts.go(run, run.more.aborting, "cancelled")
end

-- Returns false if the run has ended for good. To cancel one that gave up on a compensation would
-- leave the rest owed for ever, so that one runs again.
function aborts.cancel(run)
  local row, more = runs.row(run), run.more
  if runs.has_ended(run) and not (runs.is_retryable(run) or row.on_cancel) then
    return false
  elseif row.unwinding and runs.has_ended(run) then
    use("retrying")(run)
    return true
  elseif more.aborting or row.unwinding then
    return true
  elseif not row.on_cancel then
    aborts.at_once(run)
    return true
  end
  timeline.note(run, { "status", "cancelling" })
  lifecycle.cancel_children(run)
  if not row.patient or run.fencing_token == 0 then
    aborts.go(run, row.on_cancel, "cancelled")
    return true
  end
  more.aborting, more.paused = row.on_cancel, nil
  if more.fan then
    use("branch_slots").drain(run)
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
