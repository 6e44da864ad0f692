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
      return candidate, verdict.changes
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

-- Returns the transition, and the changes of its `update=`; or else nil and what `transitions.try`
-- does. If a schema passed the payload, the envelope has it as `validated`.
function transitions.decide(run, envelope, candidates, verdict)
  local current = verdict and verdict.rev == run.rev
    and (not verdict.progress or verdict.progress == use("interruptions").progress(run))
  if not current or envelope.queued and verdict.envelope ~= envelope.number then
    return choose(run, envelope, candidates)
  elseif verdict.progress then
    run.more.hushed = nil
  end
  envelope.validated = verdict.payload
  return follow_verdict(run, envelope, candidates, verdict)
end

-- Change the state as the transition says, and give the envelope its validated payload. Returns
-- `merge` and `keys` for the note; or nil, nil, reason and detail, and then nothing has changed.
function transitions.absorb(run, envelope, chosen, changes)
  local received, merge, merged_keys = envelope.payload, "", nil
  local reason, detail
  envelope.payload = envelope.validated or received
  if changes then
    local merged = may_merge(envelope, chosen) and use("payloads").merged_part(envelope, chosen)
    detail = use("updates")(run, changes, merged or {})
  end
  if not detail and (chosen.append_to or may_merge(envelope, chosen)) then
    merge, merged_keys, reason = use("payloads").absorb(run, envelope, chosen)
    detail = not merge and merged_keys
  elseif chosen.blind and received[1] and not envelope.own then
    use("batch").tell("unseen", chosen.blind .. "\n" .. envelope.event)
  end
  if detail then
    envelope.payload = received
    return nil, nil, reason or "invalid_payload", detail
  elseif changes then
    use("data").change(run, changes)
  end
  return merge, merged_keys
end

-- Whether the envelope's payload is that of the last "received" or "completed" note.
function transitions.was_just_noted(envelope)
  return not (envelope.queued or envelope.apart or envelope.own and envelope.validated)
end

-- For a flat run. Returns "applied"; or "rejected", reason, detail; or "question", the candidates'
-- numbers, and whether the user's code is needed.
function transitions.try(run, envelope, candidates, verdict)
  local chosen, changes, subject, about = transitions.decide(run, envelope, candidates, verdict)
  if not chosen then
    return changes, subject, about
  end
  local merge, merged_keys, reason, detail = transitions.absorb(run, envelope, chosen, changes)
  if reason then
    return "rejected", reason, detail
  elseif chosen.interrupt and not envelope.own then
    envelope.remains = run.status == "running" and use("interruptions").remains(run, run) or nil
    lifecycle.revoke_action(run, envelope.event)
    lifecycle.cancel_children(run)
  end
  local just_noted = transitions.was_just_noted(envelope)
  local target, name = chosen.target, chosen.name
  transitions.take(run, envelope, target, name, merge, just_noted, merged_keys, changes)
  return "applied"
end

-- A question may come in mid-commit, at a `rev` that another commit could reach by another way.
function transitions.topic_key(run, key)
  return key .. "\n" .. (run.saved_rev or 0)
end

-- The verdicts so far, under their keys, for the next one to carry (selection.lua).
local function topic(run, ask, verdict)
  local earlier = verdict and verdict.topic and verdict.topic[2] or {}
  if verdict and verdict.topic then
    earlier[verdict.topic[1]], verdict.topic = verdict, nil
  end
  return { transitions.topic_key(run, ask.key), earlier }
end

-- What Python's `Question` decodes. `ask` is the candidates' numbers, or what selection.lua makes
-- of them. A large state is left out until a verdict `needs_state`, and what the action has done
-- until one `needs_remains`.
function transitions.question(run, envelope, ask, verdict)
  local documents, owned = use("documents"), {}
  local known = verdict and verdict.needs_state
  local with_state = not runs.is_large(run) or (known and run.new)
  local stored = not (with_state or run.new) and use("editions").offer(run, known, runs.read)
  local view = runs.view(run, with_state and documents.state(run) or nil)
  for _, candidate in ipairs(ask.candidates or runs.row(run).on[envelope.event]) do
    for _, key in ipairs(contested(run, envelope, candidate) or {}) do
      owned[#owned + 1] = key
      owned[#owned + 1] = documents.value(run, key)
    end
  end
  local remains
  if verdict and verdict.needs_remains and run.status == "running" then
    remains = use("interruptions").remains(run, ask.cut or run)
    use("interruptions").hush(run.id)
  end
  return wire.Question{
    view = view, event = envelope.event, payload = documents.whole_payload(run, envelope.payload),
    envelope = envelope.number or 0, numbers = ask.numbers or ask, owned = owned,
    source = ask.source or "", topic = ask.source and topic(run, ask, verdict) or false,
    stored = stored or false, remains = remains,
  }
end

return transitions
