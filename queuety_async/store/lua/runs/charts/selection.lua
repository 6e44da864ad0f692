-- Select the transitions that a chart takes for an event: SCXML's optimal enabled set.
--
-- Python is asked about one source's transitions at a time. Its verdict returns the question's
-- `topic`, {key, the verdicts before it}, so that the last verdict holds all the answers so far.
local configuration, transitions = use("configuration"), use("transitions")
local selection = {}
local row_of, NONE = configuration.row, {}

-- Call `visit(candidate, leaf's row)` for each transition that an active state has for the event,
-- until it returns something. One that several leaves inherit is visited for each.
function selection.find(run, event, visit)
  for _, leaf in ipairs(run.more.leaves) do
    local row = row_of(run, leaf)
    for _, source in ipairs(row.sources and row.sources[event] or NONE) do
      for _, place in ipairs(source[2]) do
        local found = visit(row_of(run, source[1]).on[event][place], row)
        if found then
          return found
        end
      end
    end
  end
end

local function answer(verdict, key)
  local topic = verdict and verdict.topic
  return topic and (topic[1] == key and verdict or topic[2][key])
end

-- Returns a choice, {transition, changes, validated}; or nil and what `transitions.decide` does.
local function decide(run, envelope, candidates, verdict, decided)
  local source = candidates[1].source
  local key = source .. "\n" .. run.rev
  for _, candidate in ipairs(candidates) do
    key = key .. " " .. candidate.number
  end
  if not decided[key] then
    local given = answer(verdict, key .. "\n" .. (run.saved_rev or 0))
    local chosen, outcome, reason, detail = transitions.decide(run, envelope, candidates, given)
    if outcome == "question" then
      reason = { numbers = reason, source = source, key = key, candidates = candidates }
      for _, each in ipairs(candidates) do
        reason.cut = reason.cut or each.interrupt and use("microsteps").first_cut(run, each)
      end
    end
    local choice = chosen and { transition = chosen, changes = outcome }
    if choice then
      choice.validated = envelope.validated
    end
    decided[key], envelope.validated = { choice or false, outcome, reason, detail }, nil
  end
  return unpack(decided[key], 1, 4)
end

-- Of two transitions that would leave one state, the earlier wins, unless its source holds the
-- other's.
local function add_unless_preempted(run, chosen, choice)
  local kept, new = {}, choice.transition
  for _, other in ipairs(chosen) do
    local old = other.transition
    if old == new then
      return chosen
    end
    local depth = math.min(old.depth, new.depth)
    local nested = row_of(run, old.source).path[depth] == row_of(run, new.source).path[depth]
    if not (nested and old.targets and new.targets) then
      kept[#kept + 1] = other
    elseif not configuration.holds(run, old.source, new.source) then
      return chosen
    end
  end
  kept[#kept + 1] = choice
  return kept
end

-- `sort(candidate)`, if given, says "skip" of one that is not to be tried, and "held" of one that
-- may be selected but whose guard must not be asked yet; the choice then has `held`.
--
-- Returns the choices, in order, and the first refusal: {reason, detail}. Or returns nil, and
-- "question" or "rejected" as `transitions.try` does.
function selection.select(run, envelope, event, verdict, sort)
  local chosen, decided, refusal = {}, nil, nil
  for _, leaf in ipairs(run.more.leaves) do
    local row = row_of(run, leaf)
    for _, source in ipairs(row.sources and row.sources[event] or NONE) do
      local on, candidates, held = row_of(run, source[1]).on[event], {}, nil
      for _, place in ipairs(source[2]) do
        local sorted = sort and sort(on[place])
        if sorted == "held" then
          held = { transition = on[place], held = true }
          break
        end
        candidates[#candidates + 1] = not sorted and on[place] or nil
      end
      local choice, outcome, reason, detail
      if candidates[1] then
        decided = decided or {}
        choice, outcome, reason, detail = decide(run, envelope, candidates, verdict, decided)
      end
      if not choice and outcome and reason ~= "guard_refused" then
        return nil, outcome, reason, detail
      elseif held and not choice and (held.transition.when or held.transition.python) then
        -- What would be tried after it is not known.
        return { held }
      elseif choice or held then
        choice = choice or held
        choice.leaf, chosen = row, add_unless_preempted(run, chosen, choice)
        break
      end
      refusal = refusal or outcome and { reason, detail }
    end
  end
  return chosen, refusal
end

return selection
