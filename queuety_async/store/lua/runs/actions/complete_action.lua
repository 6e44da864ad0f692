-- Commit an action: its changes, its event, the next task and its effects, all or none.
--
-- `result` is {changes, event, payload, report, effects, carrier}. Without a payload,
-- the event's is what was assigned and appended.
--
-- In place of an event, a generated state's action may give a `target` state (and the `error`
-- to end with), a `fan` to open, or how far it has `seen` the mailbox. It may `consume` envelopes
-- (mailbox.lua), and store a last `page` (write_page.lua).
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
--        {"rejected", reason, detail, view}, {"question", question}, {"not_a_list", key} or
--        {"too_large"}, or {"moved"} if the result holds only at its `rev`; nothing written
local attempts, data = use("attempts"), use("data")
local lifecycle, runs = use("lifecycle"), use("runs")
local timeline, transitions = use("timeline"), use("transitions")

local function updates_of(changes)
  if not changes[2][1] then
    return changes[1]
  end
  local fields = use("many").joined(changes[1], changes[2])
  for _, key in ipairs(changes[4]) do
    for position = 1, #fields, 2 do
      fields[position + 1] = fields[position] == key and "" or fields[position + 1]
    end
  end
  return fields
end

-- Returns a reply if the event cannot be taken as it is.
local function emit(run, action, result, verdict)
  local envelope = {
    event = result.event, payload = result.payload or updates_of(result.changes),
    carrier = result.carrier, own = true, apart = result.payload ~= nil,
  }
  local candidates = runs.row(run).on[envelope.event]
  local outcome, subject, detail = "rejected", "no_transition", ""
  if action ~= run then
    outcome, subject, detail = use("chart_events").try_own(run, action, envelope, verdict)
  elseif candidates then
    outcome, subject, detail = transitions.try(run, envelope, candidates, verdict)
  end
  if outcome == "question" then
    return { outcome, transitions.question(run, envelope, subject, verdict) }
  elseif outcome == "rejected" then
    return { outcome, subject, detail, runs.view(run) }
  end
end

return attempts.fenced(function(run, attempt, result, verdict)
  local action = attempt.action or run
  if result.rev and result.rev ~= run.rev then
    return { "moved" }, true
  elseif runs.is_large(run) and use("excess")(run, result.changes) then
    return { "too_large" }, true
  end
  local overtaking = run.more.unsettled and attempts.settle_first(run, attempt, verdict)
  if overtaking then
    return overtaking, true
  end
  attempts.begin(run, attempt)
  local not_a_list = data.change(run, result.changes)
  if not_a_list then
    return { "not_a_list", not_a_list }, true
  end
  timeline.note_of(run, action, wire.Completed{
    attempt = attempt.number, duration_us = attempt.elapsed_us, changes = result.changes,
    event = result.event or "", report = result.report or "",
  }, result.quiet)
  lifecycle.close_action(run, action)
  if result.effects then
    use("family").adopt(run, result.effects, attempt.action)
  end
  if result.consume then
    use("mailbox").consume(run, result.consume)
  end
  if result.page then
    run.more.paged = true
    runs.side_set(run, result.page[1], result.page[2])
  end
  if result.event then
    local reply = emit(run, action, result, verdict)
    if reply then
      return reply, true
    end
  elseif result.target then
    run.more.error = result.error
    transitions.take(run, { event = "", payload = {}, carrier = result.carrier }, result.target)
  elseif result.fan then
    use("fans").open(run, result.fan, result.carrier)
  elseif run.more.aborting then
    use("aborts").go_on(run)
  elseif action ~= run then
    use("microsteps").unsettle(run, { event = "", payload = {}, carrier = result.carrier })
  else
    run.rev, run.more.seen = run.rev + 1, result.seen
    lifecycle.wait(run)
  end
  local question = action ~= run and use("chart_events").settle(run, "all", verdict)
  if question then
    return question, true
  end
  return attempts.commit(run, attempt, result.effects)
end)
