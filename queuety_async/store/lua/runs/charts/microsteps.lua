-- Take a chart's selected transitions (selection.lua) together: SCXML's microstep.
--
-- The run is then `unsettled`, and settling.lua begins what the entered states do. Until then
-- `run.cause` is the envelope that their actions will be told of.
local configuration, lifecycle, runs = use("configuration"), use("lifecycle"), use("runs")
local timeline, waited = use("timeline"), use("waited")
local microsteps = {}
local row_of, NONE = configuration.row, {}

-- Whether the transition stops the action of this active state.
function microsteps.cuts(run, transition, name)
  if transition.targets then
    return configuration.is_in_domain(row_of(run, name).path, transition)
  end
  return transition.interrupt and configuration.holds(run, transition.source, name)
end

-- The first action that it stops, if there is one.
function microsteps.first_cut(run, transition)
  local actions = run.more.actions or NONE
  for place = 1, #actions do
    if microsteps.cuts(run, transition, actions[place].state_name) then
      return actions[place]
    end
  end
end

-- Say that the run has changed, so that its eventless transitions must be tried. With no `cause`,
-- that is the stored one.
function microsteps.unsettle(run, cause)
  if run.more.unsettled and not run.cause then
    run.writes.cause = false
  end
  run.more.unsettled = run.more.unsettled or { steps = 0, since = run.visit }
  run.status, run.cause, run.rev = "running", cause, run.rev + 1
end

-- The state's action is due, and starts once the run has settled.
function microsteps.owe_action(run, name, cause)
  local visit = configuration.entry(run, name)
  local action = { state_name = name, visit = visit, fencing_token = 0, more = { scope = visit } }
  run.more.actions = use("many").joined(run.more.actions or NONE, { action })
  run.writes["cause:" .. visit] = cause
  return action
end

-- Drop the timers of these states, and enqueue their `on_exit` jobs, the last state's first.
-- Returns the jobs' ids.
function microsteps.leave(run, names)
  local ids = NONE
  for position = #names, 1, -1 do
    local row = row_of(run, names[position])
    if row.timers then
      use("visit_timers").drop(run, names[position])
    end
    for _, job in ipairs(row.on_exit or NONE) do
      ids = use("many").joined(ids, { use("filled_jobs").on_the_way(run, job) })
    end
  end
  return ids
end

function microsteps.endless(state)
  return "it took " .. LIMITS.eventless_steps .. " transitions in a row with no event, and is "
    .. "still leaving '" .. state .. "'. Break the loop of always(), on_done() or at()"
end

-- Returns the states whose actions it stopped.
local function stop_actions(run, envelope, transition)
  local cut = microsteps.first_cut(run, transition)
  local stopped = cut and {} or NONE
  if cut and not (envelope.own or envelope.eventless) then
    envelope.remains = envelope.remains or use("interruptions").remains(run, cut)
  end
  while cut do
    stopped[#stopped + 1] = cut.state_name
    lifecycle.revoke_action(run, envelope.event, cut)
    cut = microsteps.first_cut(run, transition)
  end
  if transition.interrupt and not envelope.own or stopped[1] and envelope.timed then
    lifecycle.cancel_children(run, function(owner)
      local row = row_of(run, owner)
      return not row or owner == transition.source
        or configuration.is_in_domain(row.path, transition)
    end)
  end
  return stopped
end

-- A region may have waited although the run has not (see `waited.is_early`).
local function mark_waited(run, exits)
  for _, name in ipairs(exits) do
    local row = row_of(run, name)
    local is_unmarked = not (row.initial or row.action or waited.has(run, row.number))
    if is_unmarked and configuration.entry(run, name) <= run.more.unsettled.since then
      waited.mark(run, row.number)
    end
  end
end

local function move(run, envelope, choice, is_last)
  local transition, exits, entries, remembered = choice.transition, choice.exits, NONE, nil
  if transition.targets then
    remembered = configuration.remember(run, exits)
    entries = configuration.entries(run, transition)
  end
  if transition.job then
    local id = use("filled_jobs").on_the_way(run, transition.job)
    choice.jobs = use("many").joined(choice.jobs, { id })
  end
  local has_extras = choice.stopped[1] or choice.jobs[1] or envelope.eventless or remembered
  local is_plain = is_last and not has_extras and not (exits[2] or entries[2])
    and entries[1] == (transition.targets or NONE)[1]
  local noted_move = not is_plain and wire.Move{
    exited = exits, entered = entries, stopped = choice.stopped, jobs = choice.jobs,
    eventless = envelope.eventless or false, is_last = is_last, remembered = remembered,
  } or nil
  timeline.note(run, { "in", transition.source, wire.Transitioned{
    target = transition.targets and transition.targets[1] or "", event = envelope.event,
    name = transition.name or "", envelope = envelope.number or 0, merge = choice.merge or "",
    payload = choice.noted_payload or envelope.payload,
    keys = choice.keys or (noted_move or choice.changes) and "",
    changes = choice.changes or noted_move and false, move = noted_move,
  } })
  if transition.targets then
    configuration.replace(run, transition, entries)
  end
  for place = 1, #entries do
    local name = entries[place]
    lifecycle.pass_through(run, name)
    if row_of(run, name).action then
      microsteps.owe_action(run, name, lifecycle.packed_cause(run.cause))
    end
  end
end

-- An `eventless` envelope only names the step, and the cause stays what it was.
function microsteps.take(run, envelope, choices)
  local was_running = run.status == "running"
  microsteps.unsettle(run, envelope.eventless and run.cause or envelope)
  for position = #choices, 1, -1 do
    local choice = choices[position]
    local transition = choice.transition
    choice.exits = transition.targets and configuration.exits(run, transition) or NONE
    if was_running then
      mark_waited(run, choice.exits)
    end
    choice.stopped = stop_actions(run, envelope, transition)
    choice.jobs = microsteps.leave(run, choice.exits)
  end
  for position = 1, #choices do
    move(run, envelope, choices[position], position == #choices)
  end
  if runs.row(run).terminal then
    lifecycle.finish(run, runs.row(run).terminal)
  end
end

return microsteps
