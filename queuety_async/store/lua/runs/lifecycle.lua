-- What happens to a run as it enters a state, starts or loses an action, waits and ends.
--
-- `run.fencing_token` names the one task that may commit the current action; 0 means that none may.
local batch, runs, timeline = use("batch"), use("runs"), use("timeline")
local clear = use("clear")
local lifecycle = {}
local ENQUEUED, WAITING = { "enqueued" }, { "status", "waiting" }

-- `run.waited` is a string with a bit for each state that the run has waited in.
local function bit_of(waited, number)
  local place = bit.rshift(number, 3) + 1
  return place, string.byte(waited, place) or 0, bit.lshift(1, number % 8)
end

function lifecycle.has_waited_in(run, number)
  local _, byte, mask = bit_of(run.waited, number)
  return bit.band(byte, mask) ~= 0
end

function lifecycle.mark_waited(run, number)
  local place, byte, mask = bit_of(run.waited, number)
  if bit.band(byte, mask) == 0 then
    local long = run.waited .. string.rep("\0", place - #run.waited)
    run.waited = long:sub(1, place - 1) .. string.char(byte + mask) .. long:sub(place + 1)
  end
end

function lifecycle.wait(run)
  run.status = "waiting"
  lifecycle.mark_waited(run, runs.row(run).number)
  timeline.note(run, WAITING)
end

-- A paused run stays without a fencing token until it is resumed.
function lifecycle.start_action(run)
  run.status, run.fencing_token = "running", 0
  if not run.more.paused then
    run.rev = run.rev + 1
    run.fencing_token = run.rev
    local row, fencing_token = runs.row(run), run.fencing_token
    timeline.note_unless(row.generated, run, ENQUEUED)
    runs.on_save(run, function()
      -- A later step of the same commit may have taken the fencing token back.
      if run.fencing_token == fencing_token then
        local ref = runs.ref(run)
        use("tasks").push(row.action.lane, ref)
        use("action_inputs").leave(run, ref)
      end
    end)
  end
end

-- Forget the attempts of an action that will not run again, and what it remembered.
function lifecycle.close_action(run)
  local more = run.more
  if more.fan then
    use("branch_slots").close(run)
  end
  if more.once then
    for _, field in ipairs(use("rosters").clear(run, "once")) do
      runs.side_set(run, field, false)
    end
  end
  clear(run, "action_ends")
  run.fencing_token, run.writes.cause = 0, ""
end

-- Stop the action's task. The caller then takes its fencing token back, so a late result is
-- refused.
function lifecycle.stop_task(run)
  local lane, ref = runs.row(run).action.lane, runs.ref(run)
  runs.on_save(run, function()
    use("tasks").revoke(lane, ref)
  end)
end

-- Cancel the queued or running action.
function lifecycle.revoke_action(run, reason)
  if run.fencing_token ~= 0 then
    timeline.note(run, { "interrupted", run.more.began or 0, reason })
    lifecycle.stop_task(run)
  end
  lifecycle.close_action(run)
end

function lifecycle.cancel_children(run)
  if run.more.children and not run.erased then
    use("family").cancel_children(run)
  end
  if run.more.mail then
    use("mailbox").reject_endings(run)
  end
end

local function announce(run, final)
  local jobs = runs.row(run).on_end
  if jobs then
    use("filled_jobs").tell_ending(run, jobs)
  end
  if run.more.listeners then
    use("family").announce(run, final)
  end
end

-- End the run for good.
function lifecycle.finish(run, status)
  local more, keep_ms = run.more, runs.row(run).keep_ms
  if more.mail then
    use("mailbox").reject_all(run, status)
  end
  run.status, run.rev = status, run.rev + 1
  clear(run, "run_ends")
  if keep_ms then
    more.expires = batch.now + keep_ms
  end
  timeline.note(run, { "status", status, more.error })
  if status == "cancelled" then
    lifecycle.cancel_children(run)
  end
  announce(run, true)
end

-- Fail the run where it stands. It keeps its mailbox and timers, for a retry.
function lifecycle.fail(run, error_json)
  run.status, run.rev, run.fencing_token = "failed", run.rev + 1, 0
  run.more.error = error_json
  timeline.note(run, { "status", "failed", error_json })
  announce(run, false)
end

function lifecycle.cancel(run)
  lifecycle.revoke_action(run, "cancelled")
  run.more.error = nil
  lifecycle.finish(run, "cancelled")
end

-- Begin what the current state does. With `resting`, its action counts as done.
function lifecycle.arrive(run, resting)
  local row = runs.row(run)
  if row.terminal then
    return lifecycle.finish(run, row.terminal)
  end
  if row.deadline_ms then
    run.more.deadline = math.floor(run.stamp / 1000) + row.deadline_ms
  end
  local problem = row.timers and use("visit_timers").arm(run)
  if problem then
    run.more.unarmed = true
    lifecycle.fail(run, cjson.encode({ message = problem, class = "InvalidValue", trace = "" }))
  elseif row.action and not resting then
    lifecycle.start_action(run)
  else
    lifecycle.wait(run)
  end
end

function lifecycle.retry(run)
  local unarmed = run.more.unarmed
  clear(run, "restarts")
  timeline.note(run, { "status", "retried" })
  if unarmed then
    lifecycle.arrive(run)
  elseif runs.row(run).action then
    lifecycle.start_action(run)
  else
    lifecycle.wait(run)
  end
end

-- Begin a new visit. The envelope is what the state's action will be told caused it, and has
-- the `remains` of an action that it cut off (interruptions.lua).
function lifecycle.enter(run, state, envelope)
  run.state_name, run.row, run.visit, run.entered = state, nil, run.visit + 1, batch.now
  clear(run, "visit_ends")
  if run.watchers and run.watchers ~= "" then
    run.passed = run.passed or {}
    run.passed[state] = true
  end
  if runs.row(run).action then
    run.writes.cause = cmsgpack.pack(envelope.event, envelope.payload, envelope.carrier or "")
      .. (envelope.remains and cmsgpack.pack(envelope.remains) or "")
  end
  lifecycle.arrive(run)
end

return lifecycle
