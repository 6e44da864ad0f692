-- Choose and take a transition for one envelope.
--
-- Python guards, schemas and updates cannot run here, nor can a contested merge (payloads.lua) be
-- judged. Where one is needed, the result is a question, and the caller comes back with Python's
-- `Verdict`. That counts only while the run is at the `rev` that it was worked out for.
local lifecycle, runs, timeline = use("lifecycle"), use("runs"), use("timeline")
local transitions = {}

local function note_guard(run, envelope, guard, allowed, raised)
  timeline.note(run, { "guarded", guard, envelope.event, allowed, raised }, 2)
end

-- An envelope that is the action's `own` result is not merged.
local function may_merge(envelope, transition)
  local only = transition.only
  return not envelope.own and envelope.payload[1] and (envelope.child or not only or next(only))
end

local function contested(run, envelope, transition)
  return may_merge(envelope, transition) and use("payloads").contested(run, envelope, transition)
end

local function follow_verdict(run, envelope, candidates, verdict)
  for _, guard in ipairs(verdict.guards) do
    note_guard(run, envelope, guard[1], guard[2], guard[3])
  end
  for _, candidate in ipairs(candidates) do
    if candidate.number == verdict.choice then
      return candidate
    end
  end
  return nil, "rejected", verdict.reason, verdict.detail
end

-- Returns the transition, or else nil and what `transitions.try` does.
local function choose(run, envelope, candidates)
  local open, needs_code, refused, chosen
  for position = 1, #candidates do
    local candidate = candidates[position]
    if candidate.when and not use("conditions").holds(candidate.when, run, envelope.payload) then
      refused = refused or {}
      refused[#refused + 1] = candidate.label
    elseif candidate.python or open or contested(run, envelope, candidate) then
      open, needs_code = open or {}, needs_code or candidate.python
      open[#open + 1] = candidate.number
      if not candidate.python then
        break
      end
    else
      chosen = candidate
      break
    end
  end
  if open then
    return nil, "question", open, needs_code
  end
  for position = 1, refused and #refused or 0 do
    note_guard(run, envelope, refused[position], false)
  end
  if not chosen then
    return nil, "rejected", "guard_refused", table.concat(refused, "; ")
  elseif chosen.when then
    note_guard(run, envelope, chosen.label, true)
  end
  return chosen
end

-- Move to `target`, or stay in this visit if there is none. The rest is for the note.
function transitions.take(run, envelope, target, name, merge, noted_payload, merged_keys, changes)
  local aborting = run.more.aborting
  if aborting and not use("rows").find(run.definition, target).unskippable then
    target, run.more.aborting = aborting, nil
  end
  timeline.note_unless(runs.row(run).generated, run, wire.Transitioned{
    target = target or "", event = envelope.event, name = name or "",
    envelope = envelope.number or 0, merge = merge or "",
    payload = noted_payload or envelope.payload, keys = merged_keys or changes and "",
    changes = changes,
  })
  run.rev = run.rev + 1
  if target then
    lifecycle.enter(run, target, envelope)
  else
    lifecycle.wait(run)
  end
end

-- Returns "applied"; or "rejected", reason, detail; or "question", the candidates' numbers, and
-- whether the user's code is needed. If a schema passed the payload, the envelope has it as
-- `validated`.
function transitions.try(run, envelope, candidates, verdict)
  local chosen, outcome, reason, detail, changes
  local current = verdict and verdict.rev == run.rev
    and (not verdict.progress or verdict.progress == use("interruptions").progress(run))
  if current and (not envelope.queued or verdict.envelope == envelope.number) then
    envelope.validated = verdict.payload
    chosen, outcome, reason, detail = follow_verdict(run, envelope, candidates, verdict)
    changes = chosen and verdict.updates and use("updates").of(verdict, run.state_name, chosen)
    if verdict.progress then
      run.more.hushed = nil
    end
  else
    chosen, outcome, reason, detail = choose(run, envelope, candidates)
  end
  if not chosen then
    return outcome, reason, detail
  end
  local received, merge, merged_keys = envelope.payload, "", nil
  envelope.payload = envelope.validated or received
  if changes then
    local merged = may_merge(envelope, chosen) and use("payloads").merged_part(envelope, chosen)
    detail = use("updates").refusal(run, changes, merged or {})
    if detail then
      envelope.payload = received
      return "rejected", "invalid_payload", detail
    end
  end
  if chosen.append_to or may_merge(envelope, chosen) then
    merge, merged_keys, reason = use("payloads").absorb(run, envelope, chosen)
    if not merge then
      envelope.payload = received
      return "rejected", reason or "invalid_payload", merged_keys
    end
  elseif chosen.blind and received[1] and not envelope.own then
    use("batch").tell("unseen", chosen.blind .. "\n" .. envelope.event)
  end
  if changes then
    use("data").change(run, changes)
  end
  if chosen.interrupt and not envelope.own then
    envelope.remains = run.status == "running" and use("interruptions").remains(run) or nil
    lifecycle.revoke_action(run, envelope.event)
    lifecycle.cancel_children(run)
  end
  local just_noted = not (envelope.queued or envelope.apart or envelope.own and envelope.validated)
  local target, name = chosen.target, chosen.name
  transitions.take(run, envelope, target, name, merge, just_noted, merged_keys, changes)
  return "applied"
end

-- What Python's `Question` decodes. A large state is left out until a verdict `needs_state`,
-- and what the action has done until one `needs_remains`.
function transitions.question(run, envelope, numbers, verdict)
  local documents, owned = use("documents"), {}
  local with_state = not runs.is_large(run) or (verdict and verdict.needs_state)
  local view = runs.view(run, with_state and documents.state(run) or nil)
  for _, candidate in ipairs(runs.row(run).on[envelope.event]) do
    for _, key in ipairs(contested(run, envelope, candidate) or {}) do
      owned[#owned + 1] = key
      owned[#owned + 1] = documents.value(run, key)
    end
  end
  local remains
  if verdict and verdict.needs_remains and run.status == "running" then
    remains = use("interruptions").remains(run)
    use("interruptions").hush(run.id)
  end
  return wire.Question{
    view = view, event = envelope.event, payload = documents.whole_payload(run, envelope.payload),
    envelope = envelope.number or 0, numbers = numbers, owned = owned, remains = remains,
  }
end

return transitions
