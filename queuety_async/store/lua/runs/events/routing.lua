-- Decide what becomes of an event now: these are the rules of the mailbox.
local rows, runs, transitions = use("rows"), use("runs"), use("transitions")
local routing = {}

-- A generated state takes no event itself; its action `collects` envelopes from the mailbox.
function routing.defers(row, event)
  return row.generated or (row.defer and row.defer[event])
end

-- Whether an envelope that no interrupt has taken waits for the action, whenever it comes.
local function always_waits(row, envelope)
  local event = envelope.event
  return envelope.child or routing.defers(row, event) or (row.anywhere and row.anywhere[event])
end

-- For a run whose action is queued or running.
local function try_while_busy(run, envelope, verdict)
  local row, event = runs.row(run), envelope.event
  local interrupts = row.interrupts and row.interrupts[event]
  if interrupts then
    local outcome, reason, detail = transitions.try(run, envelope, interrupts, verdict)
    local waits = outcome == "rejected" and always_waits(row, envelope)
    return waits and "queue" or outcome, reason, detail
  elseif always_waits(row, envelope) then
    return "queue"
  end
  local takers = rows.takers(run.definition, event)
  if takers and use("waited").is_early(run, event) then
    return "queue"
  end
  return "rejected", takers and "busy" or "no_transition", ""
end

-- For an envelope whose turn it is. Returns what `transitions.try` does, or "queue" if it is to
-- wait.
local function try(run, envelope, verdict)
  local row = runs.row(run)
  if run.status == "running" then
    return try_while_busy(run, envelope, verdict)
  elseif row.on[envelope.event] then
    return transitions.try(run, envelope, row.on[envelope.event], verdict)
  end
  return routing.defers(row, envelope.event) and "queue" or "rejected", "no_transition", ""
end

-- For an envelope that comes while the run is paused, or blocked behind one that needs a verdict.
-- An interrupt overtakes that one; what the state's other transitions may take waits its turn.
local function overtake(run, envelope, verdict)
  local row, event = runs.row(run), envelope.event
  local interrupts = not run.more.paused and row.interrupts and row.interrupts[event]
  if interrupts then
    local outcome, reason, detail = transitions.try(run, envelope, interrupts, verdict)
    local waits = #row.on[event] > #interrupts or always_waits(row, envelope)
    return outcome == "rejected" and waits and "postpone" or outcome, reason, detail
  end
  local known = envelope.child or routing.defers(row, event) or rows.takers(run.definition, event)
  return known and "postpone" or "rejected", "no_transition", ""
end

-- Whether a run that has ended still keeps this envelope, for a retry.
function routing.keeps(run, envelope)
  local event = envelope.event
  return runs.is_retryable(run) and (envelope.child or routing.defers(runs.row(run), event)
    or run.more.leaves and use("chart_routing").defers(run, event))
end

-- Whether the run can now deal with the queued envelopes of this event.
function routing.wants(run, event)
  if run.more.leaves then
    return use("chart_routing").wants(run, event)
  end
  local row = runs.row(run)
  return run.status == "waiting" and (row.on[event] or not routing.defers(row, event))
end

-- Returns the reason, if the envelope's visit, or its lack of one, rules it out.
local function misaddressed(run, envelope, row)
  if run.more.leaves then
    return use("chart_routing").misaddressed(run, envelope)
  elseif envelope.visit then
    return envelope.visit ~= run.visit and "stale_visit"
  end
  local is_needed = row.needs_visit and row.needs_visit[envelope.event] and not envelope.child
  return is_needed and "visit_required"
end

-- Returns what `transitions.try` does; "queue" if the envelope is to wait; or, for one that has
-- just come, "postpone" if what becomes of it can only be said later.
function routing.route(run, envelope, verdict)
  local row, more = runs.row(run), run.more
  local misfit = misaddressed(run, envelope, row)
  if misfit == "stale_visit" then
    return "rejected", misfit, tostring(run.visit)
  elseif more.reserved and more.reserved[envelope.event] and not envelope.child then
    return "rejected", "child_only", ""
  elseif misfit then
    return "rejected", misfit, ""
  elseif row.generated or runs.has_ended(run) then
    return "queue"
  elseif more.leaves then
    return use("chart_routing").route(run, envelope, verdict)
  elseif envelope.queued or not (more.blocked or more.paused) then
    return try(run, envelope, verdict)
  end
  local held_interrupt = more.paused and row.interrupts and row.interrupts[envelope.event]
  local way = run.status == "running" and not held_interrupt and try or overtake
  return way(run, envelope, verdict)
end

return routing
