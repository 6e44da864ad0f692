-- Decide what becomes of an event now: these are the rules of the mailbox.
local lifecycle, rows, runs = use("lifecycle"), use("rows"), use("runs")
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
-- Returns "queue", or "rejected" and the reason.
function routing.while_busy(run, letter)
  local row, event = runs.row(run), letter.event
  if letter.child or routing.defers(row, event) or (row.anywhere and row.anywhere[event]) then
    return "queue"
  end
  local takers = rows.takers(run.definition, event)
  if takers and is_early(run, event, takers) then
    return "queue"
  end
  return "rejected", takers and "busy" or "no_transition"
end

-- The transitions that may cancel the action for this event, if there are any.
function routing.interrupts(row, event)
  return row.interrupts and row.interrupts[event]
end

-- For a letter that has just come. Returns "try" or "interrupt" with the transitions to try;
-- "queue"; "postpone", to queue it and route it in its turn; or "rejected", reason, detail.
function routing.route(run, letter)
  local row, event, more = runs.row(run), letter.event, run.more
  if runs.has_ended(run) then
    if runs.is_retryable(run) and (letter.child or routing.defers(row, event)) then
      return "queue"
    end
    return "rejected", "ended", run.status
  end
  local interrupts = routing.interrupts(row, event)
  if interrupts and (run.status == "running" or more.blocked or more.paused) then
    return more.paused and "postpone" or "interrupt", interrupts
  elseif run.status == "running" then
    return routing.while_busy(run, letter)
  elseif (more.blocked or more.paused) and not row.generated then
    local known = letter.child or routing.defers(row, event) or rows.takers(run.definition, event)
    return known and "postpone" or "rejected", "no_transition"
  elseif row.on[event] then
    return "try", row.on[event]
  end
  return routing.defers(row, event) and "queue" or "rejected", "no_transition"
end

return routing
