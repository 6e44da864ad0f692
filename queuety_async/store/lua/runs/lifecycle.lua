-- What happens to a run as it enters a state, starts or loses an action, waits and ends.
--
-- An action's `fencing_token` names the one task that may commit it; 0 means that none may. Where
-- the action is left out, it is a flat run's (runs.lua).
local batch, runs, timeline = use("batch"), use("runs"), use("timeline")
local clear = use("clear")
local lifecycle = {}
local ENQUEUED, WAITING = { "enqueued" }, { "status", "waiting" }
local NONE, REST = {}, "\r"

-- For those who wait for that state, or for a REST (watchers.lua).
function lifecycle.pass_through(run, place)
  if run.watchers and run.watchers ~= "" then
    run.passed = run.passed or {}
    run.passed[place] = run.passed[place] or run.events
  end
end

local function note_rest(run, note)
  timeline.note(run, note)
  lifecycle.pass_through(run, REST)
end

-- `run.waited` is a string with a bit for each state that the run has waited in.
local MASKS = { [0] = 1, 2, 4, 8, 16, 32, 64, 128 }

local function bit_of(waited, number)
  local place, mask = (number - number % 8) / 8 + 1, MASKS[number % 8]
  local byte = string.byte(waited, place) or 0
  return byte % (2 * mask) >= mask, place, byte + mask
end

function lifecycle.has_waited_in(run, number)
  return (bit_of(run.waited, number))
end

function lifecycle.mark_waited(run, number)
  local is_set, place, byte = bit_of(run.waited, number)
  if not is_set then
    local long = run.waited .. string.rep("\0", place - #run.waited)
    run.waited = long:sub(1, place - 1) .. string.char(byte) .. long:sub(place + 1)
  end
end

-- The run has never waited in a state that takes the event, and no other is queued for it.
-- `run.more.awaited` has the events that it waited for before a migration, or its original did.
function lifecycle.is_early(run, event)
  for _, number in ipairs(use("rows").takers(run.definition, event)) do
    if lifecycle.has_waited_in(run, number) then
      return false
    end
  end
  local awaited = run.more.awaited
  return not (awaited and awaited[event] or use("mailbox").queues(run)[event])
end

function lifecycle.wait(run)
  run.status = "waiting"
  if run.more.leaves then
    local leaves = use("configuration").leaves(run)
    for place = 1, #leaves do
      lifecycle.mark_waited(run, leaves[place].number)
    end
  else
    lifecycle.mark_waited(run, runs.row(run).number)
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

-- Drop the timers of these states of a chart, and enqueue their `on_exit` jobs, the last state's
-- first. Returns the jobs' ids.
function lifecycle.leave(run, names)
  local ids = NONE
  for position = #names, 1, -1 do
    local row = use("rows").find(run.definition, names[position])
    if row.timers then
      use("visit_timers").drop(run, names[position])
    end
    for _, job in ipairs(row.on_exit or NONE) do
      ids = use("many").joined(ids, { use("filled_jobs").on_the_way(run, job) })
    end
  end
  return ids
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

function lifecycle.endless(state)
  return "it took " .. LIMITS.eventless_steps .. " transitions in a row with no event, and is "
    .. "still leaving '" .. state .. "'. Break the loop of always(), on_done() or at()"
end

function lifecycle.cancel(run)
  for _, action in ipairs(runs.actions(run)) do
    lifecycle.revoke_action(run, "cancelled", action)
  end
  if run.more.leaves then
    lifecycle.leave(run, use("configuration").all(run))
  end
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
    lifecycle.refuse(run, problem)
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
  if run.more.leaves then
    for _, action in ipairs(run.more.actions or NONE) do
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
