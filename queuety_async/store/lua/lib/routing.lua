-- Decide what becomes of an event now: these are the rules of the mailbox.
local lifecycle, rows, runs = use("lifecycle"), use("rows"), use("runs")
local transitions = use("transitions")
local routing = {}

-- A generated state takes no event itself; its action `collects` letters from the mailbox.
function routing.defers(row, event)
  return row.generated or (row.defer and row.defer[event])
end

-- The run has never waited in a state that takes the event, and no other is queued for it.
local function is_early(run, event, takers)
  for _, number in ipairs(takers) do
    if lifecycle.has_waited_in(run, number) then
      return false
    end
  end
  return not use("mailbox").queues(run)[event]
end

-- For a run whose action is queued or running, once no interrupt has taken the event.
-- Returns why the letter is rejected, or nil if it is to wait.
local function too_late(run, letter)
  local row, event = runs.row(run), letter.event
  if letter.child or routing.defers(row, event) or (row.anywhere and row.anywhere[event]) then
    return nil
  end
  local takers = rows.takers(run.definition, event)
  if not takers then
    return "no_transition"
  end
  return not is_early(run, event, takers) and "busy" or nil
end

-- For a letter whose turn it is. Returns what `transitions.try` does, or "queue" if it is to wait.
local function try(run, letter, verdict)
  local row, event, busy = runs.row(run), letter.event, run.status == "running"
  local candidates = row.on[event]
  if busy then
    candidates = row.interrupts and row.interrupts[event]
  end
  local outcome, reason, detail = "rejected", "no_transition", ""
  if candidates then
    outcome, reason, detail = transitions.try(run, letter, candidates, verdict)
  end
  if outcome ~= "rejected" or (candidates and not busy) then
    return outcome, reason, detail
  elseif not busy then
    return routing.defers(row, event) and "queue" or outcome, reason, detail
  end
  local why = too_late(run, letter)
  return why and outcome or "queue", candidates and reason or why, detail
end

-- For a letter that comes while the run is paused, or blocked behind one that needs a verdict.
-- An interrupt overtakes that one; whatever it does not take is routed in its turn.
local function overtake(run, letter, verdict)
  local row, event = runs.row(run), letter.event
  local interrupts = not run.more.paused and row.interrupts and row.interrupts[event]
  if interrupts then
    local outcome, reason, detail = transitions.try(run, letter, interrupts, verdict)
    return outcome == "rejected" and "postpone" or outcome, reason, detail
  end
  local known = letter.child or routing.defers(row, event) or rows.takers(run.definition, event)
  return known and "postpone" or "rejected", "no_transition", ""
end

-- Whether a run that has ended still keeps this letter, for a retry.
function routing.keeps(run, letter)
  return runs.is_retryable(run) and (letter.child or routing.defers(runs.row(run), letter.event))
end

-- Returns what `transitions.try` does; "queue" if the letter is to wait; or, for one that has just
-- come, "postpone" if what becomes of it can only be said later.
function routing.route(run, letter, verdict)
  local row, more = runs.row(run), run.more
  if letter.visit and letter.visit ~= run.visit then
    return "rejected", "stale_visit", tostring(run.visit)
  elseif row.generated or runs.has_ended(run) then
    return "queue"
  elseif letter.queued or not (more.blocked or more.paused) then
    return try(run, letter, verdict)
  end
  local held_interrupt = more.paused and row.interrupts and row.interrupts[letter.event]
  return (run.status == "running" and not held_interrupt and try or overtake)(run, letter, verdict)
end

return routing
