-- The rules of the mailbox (routing.lua) for a chart, where only some states may be busy.
--
-- A transition is `held` if it would stop an action, or act in its state, and is no interrupt.
local configuration, microsteps, rows = use("configuration"), use("microsteps"), use("rows")
local selection, timeline, waited = use("selection"), use("timeline"), use("waited")
local chart_routing = {}
local any_leaf_has, row_of, NONE = configuration.any_leaf_has, configuration.row, {}

function chart_routing.defers(run, event)
  return any_leaf_has(run, "defer", event)
end

local function disturbs(run, candidate)
  for _, action in ipairs(run.more.actions or NONE) do
    local name = action.state_name
    if name == candidate.source or microsteps.cuts(run, candidate, name) then
      return true
    end
  end
end

local function is_held(run, candidate)
  return not candidate.interrupt and disturbs(run, candidate)
end

-- Whether an action that is going may yet lead to a state that takes the event: one that is not in
-- another region.
local function may_come(run, event)
  for _, action in ipairs(run.more.actions or NONE) do
    for _, number in ipairs(rows.takers(run.definition, event) or NONE) do
      local is_beside = false
      for _, range in ipairs(row_of(run, action.state_name).beside or NONE) do
        is_beside = is_beside or range[1] <= number and number <= range[2]
      end
      if not is_beside then
        return true
      end
    end
  end
end

local function unasked()
  return "held"
end

-- Whether a queued event can be dealt with now, whatever the guards would say.
function chart_routing.wants(run, event)
  if not any_leaf_has(run, "sources", event) then
    return not (chart_routing.defers(run, event) or may_come(run, event))
  end
  local choices = run.more.actions and selection.select(run, nil, event, nil, unasked)
  for _, choice in ipairs(choices or NONE) do
    if choice.transition.guarded then
      return not selection.find(run, event, function(candidate)
        return disturbs(run, candidate)
      end)
    elseif disturbs(run, choice.transition) then
      return false
    end
  end
  return true
end

-- Whether a state that the transition would leave or act in was entered after that visit.
local function is_stale(run, candidate, visit)
  local names = candidate.targets and configuration.exits(run, candidate) or { candidate.source }
  for _, name in ipairs(names) do
    if configuration.entry(run, name) > visit then
      return true
    end
  end
end

-- A parent's transition waits for its child's action, as `on_any` does.
local function always_waits(run, envelope)
  return envelope.child or chart_routing.defers(run, envelope.event)
    or selection.find(run, envelope.event, function(candidate)
      for _, action in ipairs(is_held(run, candidate) and run.more.actions or NONE) do
        local source, name = candidate.source, action.state_name
        local is_parents = source ~= name and configuration.holds(run, source, name)
        if candidate.anywhere or is_parents and candidate.targets then
          return true
        end
      end
    end)
end

local function while_busy(run, envelope)
  local event = envelope.event
  if always_waits(run, envelope) or waited.is_early(run, event) then
    return "queue"
  end
  return "rejected", "busy", ""
end

local function take(run, envelope, choices)
  for place = 1, envelope.visit and #choices or 0 do
    if is_stale(run, choices[place].transition, envelope.visit) then
      return "rejected", "stale_visit", tostring(run.visit)
    end
  end
  -- A region may have waited although the run has not.
  local was_running = run.status == "running"
  local outcome, reason, detail = use("chart_events").take(run, envelope, choices)
  for place = 1, was_running and outcome == "applied" and #choices or 0 do
    if not choices[place].transition.interrupt then
      waited.mark(run, choices[place].leaf.number)
    end
  end
  return outcome, reason, detail
end

local function is_interrupt(candidate)
  return candidate.interrupt
end

-- For an envelope that only an interrupt can take now, perhaps beside what `may_join`. If none
-- does, `otherwise` says what becomes of it.
local function try_interrupts(run, envelope, verdict, may_join, otherwise)
  local choices, outcome, reason, detail = NONE, nil, nil, nil
  if selection.find(run, envelope.event, is_interrupt) then
    choices, outcome, reason, detail = selection.select(run, envelope, envelope.event, verdict,
      function(candidate)
        return not (candidate.interrupt or may_join and not disturbs(run, candidate)) and "skip"
      end)
  end
  for _, choice in ipairs(choices or NONE) do
    if choice.transition.interrupt then
      outcome, reason, detail = take(run, envelope, choices)
      break
    end
  end
  if type(outcome) == "table" then
    outcome, reason, detail = "rejected", outcome[1], outcome[2]
  end
  local waits = outcome == "rejected" and (not may_join or always_waits(run, envelope))
  if waits or not outcome then
    return otherwise(run, envelope)
  end
  return outcome, reason, detail
end

local function postpone()
  return "postpone"
end

-- Whether an interrupt would leave behind an `always` that has yet to hear of the event before it.
local function cuts_in(run, event)
  return run.more.unsettled and selection.find(run, event, function(candidate)
    for _, leaf in ipairs(candidate.interrupt and configuration.leaves(run) or NONE) do
      local is_left = candidate.targets and configuration.is_in_domain(leaf.path, candidate)
      if leaf.sources[""] and not is_left then
        return true
      end
    end
  end)
end

local function try(run, envelope, verdict, mark)
  local event = envelope.event
  local choices, outcome, reason, detail = selection.select(run, envelope, event, verdict,
    run.more.actions and function(candidate)
      return is_held(run, candidate) and "held"
    end)
  for place = 1, choices and #choices or 0 do
    if choices[place].held then
      timeline.undo(run, mark)
      return try_interrupts(run, envelope, verdict, true, while_busy)
    end
  end
  if choices and choices[1] then
    outcome, reason, detail = take(run, envelope, choices)
  elseif choices then
    outcome, reason, detail = "rejected", outcome[1], outcome[2]
  end
  local waits = outcome == "rejected" and not chart_routing.wants(run, event)
  return waits and always_waits(run, envelope) and "queue" or outcome, reason, detail
end

local function route(run, envelope, verdict, mark)
  local more, event = run.more, envelope.event
  local is_taken = any_leaf_has(run, "sources", event)
  local is_busy = more.actions and not selection.find(run, event, function(candidate)
    return not is_held(run, candidate)
  end) and (is_taken or may_come(run, event))
  if is_busy then
    return while_busy(run, envelope)
  elseif not envelope.queued and (more.paused or more.blocked or more.unsettled) then
    if not (envelope.child or rows.takers(run.definition, event)) then
      return "rejected", "no_transition", ""
    elseif more.paused or cuts_in(run, event) then
      return "postpone"
    end
    return try_interrupts(run, envelope, verdict, false, postpone)
  elseif is_taken then
    return try(run, envelope, verdict, mark)
  end
  return chart_routing.defers(run, event) and "queue" or "rejected", "no_transition", ""
end

-- Returns the reason, if the envelope's visit, or its lack of one, rules it out.
function chart_routing.misaddressed(run, envelope)
  local visit = envelope.visit
  if not visit then
    local is_needed = not envelope.child and any_leaf_has(run, "needs_visit", envelope.event)
    return is_needed and "visit_required"
  end
  local fits = visit == run.visit or visit < run.visit
    and selection.find(run, envelope.event, function(candidate)
      return not is_stale(run, candidate, visit)
    end)
  return not fits and "stale_visit"
end

-- Returns what `routing.route` does.
function chart_routing.route(run, envelope, verdict)
  local mark = timeline.mark(run)
  local outcome, reason, detail = route(run, envelope, verdict, mark)
  if outcome == "question" then
    timeline.undo(run, mark)
  end
  return outcome, reason, detail
end

return chart_routing
