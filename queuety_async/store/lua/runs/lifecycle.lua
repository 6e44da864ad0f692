-- What happens to a run as it enters a state, starts or loses an action, waits and ends.
--
-- An action's `fencing_token` names the one task that may commit it; 0 means that none may. Where
-- the action is left out, it is a flat run's (runs.lua).
local batch, clear, runs, timeline = use("batch"), use("clear"), use("runs"), use("timeline")
local waited = use("waited")
local lifecycle = {}
local ENQUEUED, WAITING = { "enqueued" }, { "status", "waiting" }
local NONE = {}

-- For those who wait for that state or, with none, for a rest.
function lifecycle.pass_through(run, place)
  if run.watchers and run.watchers ~= "" then
    place, run.passed = place or use("watchers").REST, run.passed or {}
    run.passed[place] = run.passed[place] or run.events
  end
end

local function note_rest(run, note)
  timeline.note(run, note)
  lifecycle.pass_through(run)
end

function lifecycle.wait(run)
  run.status = "waiting"
  if run.more.leaves then
    local leaves = use("configuration").leaves(run)
    for place = 1, #leaves do
      waited.mark(run, leaves[place].number)
    end
  else
    waited.mark(run, runs.row(run).number)
  end
  note_rest(run, WAITING)
end

-- In a paused run, an action stays without a fencing token until it is resumed.
function lifecycle.start_action(run, action)
  action = action or run
  run.status, action.fencing_token = "running", 0
  if not run.more.paused then
    run.rev = run.rev + 1
    action.fencing_token = run.rev
    local row, fencing_token = runs.row(run, action), run.rev
    timeline.note_of(run, action, ENQUEUED, row.generated)
    runs.on_save(run, function()
      -- A later step of the same commit may have taken the fencing token back.
      if action.fencing_token == fencing_token then
        local ref = runs.ref(run, fencing_token)
        use("tasks").push(row.action.lane, ref)
        use("action_inputs").leave(run, action, ref)
      end
    end)
  end
end

-- Start those of a running run's actions that have no task.
function lifecycle.start_actions(run)
  for _, action in ipairs(runs.actions(run)) do
    if action.fencing_token == 0 then
      lifecycle.start_action(run, action)
    end
  end
end

-- Those that `ctx.once` saved for the action that has this scope.
function lifecycle.forget_results(run, scope)
  for _, field in ipairs(use("rosters").clear(run, "once" .. (scope or ""))) do
    runs.side_set(run, field, false)
  end
end

-- Forget the attempts of an action that will not run again, and what it remembered.
function lifecycle.close_action(run, action)
  action = action or run
  local more = run.more
  if more.fan then
    use("branch_slots").close(run)
  end
  local scope = action.more.scope
  if scope or more.once then
    lifecycle.forget_results(run, scope)
  end
  clear(action, "action_ends")
  action.fencing_token = 0
  if action == run then
    run.writes.cause = ""
  else
    more.actions, run.writes[runs.cause_field(run, action)] = runs.other_actions(run, action), false
  end
end

-- Stop the action's task. The caller then takes its fencing token back, so a late result is
-- refused.
function lifecycle.stop_task(run, action)
  local lane, ref = runs.row(run, action).action.lane, runs.ref(run, action.fencing_token)
  runs.on_save(run, function()
    use("tasks").revoke(lane, ref)
  end)
end

local function interrupt(run, action, reason)
  if action.fencing_token ~= 0 then
    timeline.note_of(run, action, { "interrupted", action.more.began or 0, reason })
    lifecycle.stop_task(run, action)
  end
end

-- Cancel a queued or running action.
function lifecycle.revoke_action(run, reason, action)
  interrupt(run, action or run, reason)
  lifecycle.close_action(run, action)
end

-- In a chart, `is_left(state)` says whose children are meant.
function lifecycle.cancel_children(run, is_left)
  if run.more.children and not run.erased then
    use("family").cancel_children(run, is_left)
  end
  if run.more.mail then
    use("mailbox").reject_endings(run, is_left)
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
  note_rest(run, { "status", status, more.error })
  if status == "cancelled" then
    lifecycle.cancel_children(run)
  end
  announce(run, true)
end

-- Fail the run where it stands. It keeps its mailbox, timers and actions, for a retry.
function lifecycle.fail(run, error_json)
  for _, action in ipairs(run.more.actions or NONE) do
    interrupt(run, action, "failed")
    clear(action, "attempt_ends")
    action.fencing_token = 0
  end
  run.status, run.rev, run.fencing_token = "failed", run.rev + 1, 0
  run.more.error = error_json
  note_rest(run, { "status", "failed", error_json })
  announce(run, false)
end

-- Fail the run because it cannot go on as its definition says.
function lifecycle.refuse(run, problem)
  lifecycle.fail(run, cjson.encode({ message = problem, class = "InvalidValue", trace = "" }))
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
    lifecycle.refuse(run, problem)
  elseif row.action and not resting then
    lifecycle.start_action(run)
  else
    lifecycle.wait(run)
  end
end

-- What an action is told of the envelope that led to it. That has the `remains` of an action which
-- it cut off (interruptions.lua).
function lifecycle.packed_cause(envelope)
  return cmsgpack.pack(envelope.event, envelope.payload, envelope.carrier or "")
    .. (envelope.remains and cmsgpack.pack(envelope.remains) or "")
end

-- Begin a new visit of a flat run.
function lifecycle.enter(run, state, envelope)
  run.state_name, run.row, run.visit, run.entered = state, nil, run.visit + 1, batch.now
  clear(run, "visit_ends")
  lifecycle.pass_through(run, state)
  if runs.row(run).action then
    run.writes.cause = lifecycle.packed_cause(envelope)
  end
  lifecycle.arrive(run)
end

return lifecycle
