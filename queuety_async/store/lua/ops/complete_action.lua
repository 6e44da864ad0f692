-- Commit an action: its changes, its event, the next task and its effects, all or none.
--
-- `result` is {changes, event, payload, report, effects, children, carrier}. Without a payload,
-- the event's is the assigned changes. `children` are the ids to attach.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
--        {"refused", reason, detail, view} or {"question", question}; nothing written
local attempts, data, lanes = use("attempts"), use("data"), use("lanes")
local lifecycle, runs, settling = use("lifecycle"), use("runs"), use("settling")
local timeline, transitions = use("timeline"), use("transitions")

-- Returns a reply if the event cannot be taken as it is.
local function emit(run, result, verdict)
  local letter = {
    event = result.event, payload = result.payload or result.changes[1],
    carrier = result.carrier, own = true, apart = result.payload ~= nil,
  }
  local candidates = runs.row(run).on[letter.event]
  local outcome, subject, detail = "refused", "no_transition", ""
  if candidates then
    outcome, subject, detail = transitions.try(run, letter, candidates, verdict)
  end
  if outcome == "question" then
    return { outcome, transitions.question(run, letter, subject) }
  elseif outcome == "refused" then
    return { outcome, subject, detail, runs.view(run) }
  end
end

return function(attempt, result, verdict)
  local run, refusal = attempts.open(attempt)
  if not run then
    return attempts.refuse(attempt, refusal)
  end
  attempts.begin(run, attempt)
  local not_a_list = data.change(run, result.changes)
  if not_a_list then
    local detail = "append() was given for " .. not_a_list .. ", which is not a list"
    return { "refused", "invalid_payload", detail, runs.view(run) }, true
  end
  timeline.note(run, {
    "completed", attempt.number, attempt.elapsed_us, result.changes,
    result.event or "", result.report or "",
  })
  lifecycle.close_action(run)
  if result.children then
    use("family").attach(run, result.children)
  end
  if result.event then
    local reply = emit(run, result, verdict)
    if reply then
      return reply, true
    end
  else
    run.rev = run.rev + 1
    lifecycle.wait(run)
  end
  settling.commit(run)
  lanes.finish(attempt.lane, attempt.entry)
  if result.effects then
    use("effects").commit(result.effects)
  end
  return { "committed" }
end
