-- Choose and take a transition for one letter.
--
-- Python guards and schemas cannot run here. Where one is needed, the result is a question, and
-- the caller comes back with a verdict: {rev, letter, choice, payload, guards, reason, detail,
-- needs_state}. A verdict counts only while the run is at the `rev` that it was worked out for.
local data, lifecycle = use("data"), use("lifecycle")
local runs, timeline = use("runs"), use("timeline")
local transitions = {}

local function note_guard(run, letter, guard, allowed, raised)
  timeline.note(run, { "guarded", guard, letter.event, allowed, raised }, 2)
end

local function follow_verdict(run, letter, candidates, verdict)
  for _, guard in ipairs(verdict.guards) do
    note_guard(run, letter, guard[1], guard[2], guard[3])
  end
  for _, candidate in ipairs(candidates) do
    if candidate.number == verdict.choice then
      return candidate, verdict.payload
    end
  end
  return nil, nil, verdict.reason, verdict.detail
end

-- Returns the transition; or nil, the numbers that Python must choose among, reason, detail.
local function choose(run, letter, candidates)
  local open, refused, chosen
  for position = 1, #candidates do
    local candidate = candidates[position]
    if candidate.when and not use("conditions").holds(candidate.when, run, letter.payload) then
      refused = refused or {}
      refused[#refused + 1] = candidate.label
    elseif candidate.python or open then
      open = open or {}
      open[#open + 1] = candidate.number
    else
      chosen = candidate
      break
    end
  end
  if open then
    return nil, open
  end
  for position = 1, refused and #refused or 0 do
    note_guard(run, letter, refused[position], false)
  end
  if not chosen then
    return nil, nil, "guard_refused", table.concat(refused, "; ")
  elseif chosen.when then
    note_guard(run, letter, chosen.label, true)
  end
  return chosen
end

-- Move to `target`, or stay in this visit if there is none.
function transitions.take(run, letter, target, name, merge, noted_payload)
  local aborting = run.more.aborting
  if aborting and not use("rows").find(run.definition, target).unskippable then
    target, run.more.aborting = aborting, nil
  end
  timeline.note_unless(runs.row(run).generated, run, {
    "transitioned", target or "", letter.event, name or "", letter.number or 0, merge or "",
    noted_payload or letter.payload,
  })
  run.rev = run.rev + 1
  if target then
    lifecycle.enter(run, target, letter)
  else
    lifecycle.wait(run)
  end
end

-- Put the payload into the state. Returns how, or nil, reason and detail.
local function absorb(run, letter, transition)
  local payload, list = letter.payload, transition.append_to
  if list then
    if not data.can_append(run, list) then
      return nil, "invalid_payload", "it is appended to " .. list .. ", which is not a list"
    end
    data.append(run, list, "[" .. table.concat(use("documents").object(payload)) .. "]")
    return list
  elseif letter.own or #payload == 0 then
    return ""
  end
  local trusted = letter.child ~= nil or transition.schema
  local protected = data.merge(run, payload, trusted or transition.overwrite)
  if protected then
    return nil, "protected_key", protected
  end
  return "merge"
end

-- Returns "applied"; or "rejected", reason, detail; or "question", candidate numbers.
-- A letter that is the action's `own` result is not merged.
function transitions.try(run, letter, candidates, verdict)
  local chosen, extra, reason, detail
  local current = verdict and verdict.rev == run.rev
  if current and (not letter.queued or verdict.letter == letter.number) then
    chosen, extra, reason, detail = follow_verdict(run, letter, candidates, verdict)
  else
    chosen, extra, reason, detail = choose(run, letter, candidates)
    if extra then
      return "question", extra
    end
  end
  if not chosen then
    return "rejected", reason, detail
  end
  local received = letter.payload
  letter.payload = extra or received
  local merge
  merge, reason, detail = absorb(run, letter, chosen)
  if not merge then
    letter.payload = received
    return "rejected", reason, detail
  end
  if chosen.interrupt and not letter.own then
    lifecycle.revoke_action(run, letter.event)
    lifecycle.cancel_children(run)
  end
  local just_noted = not (extra or letter.queued or letter.apart)
  transitions.take(run, letter, chosen.target, chosen.name, merge, just_noted)
  return "applied"
end

-- What Python's `Question` decodes. A large state is left out until a verdict `needs_state`.
function transitions.question(run, letter, numbers, verdict)
  local with_state = not runs.is_large(run) or (verdict and verdict.needs_state)
  local view = runs.view(run, with_state and use("documents").state(run) or nil)
  return { view, letter.event, letter.payload, letter.number or 0, numbers }
end

return transitions
