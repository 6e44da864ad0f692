-- Select the transitions that a chart takes for an event: SCXML's optimal enabled set.
--
-- Python is asked about one source's transitions at a time. Its verdict returns the question's
-- `topic`, {key, the verdicts before it}, so that the last verdict holds all the answers so far.
local configuration, transitions = use("configuration"), use("transitions")
local selection = {}
local row_of, NONE = configuration.row, {}

-- Call `visit(candidate)` for each transition that an active state has for the event, until it
-- returns something. One that several leaves inherit is visited for each.
function selection.find(run, event, visit)
  for _, row in ipairs(configuration.leaves(run)) do
    for _, source in ipairs(row.sources[event] or NONE) do
      for _, place in ipairs(source[2]) do
        local found = visit(row_of(run, source[1]).on[event][place])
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

local function key_of(run, candidates)
  local key = candidates[1].source .. "\n" .. run.rev
  for _, candidate in ipairs(candidates) do
    key = key .. " " .. candidate.number
  end
  return key
end

-- Returns a choice; or nil and what `transitions.try` does.
local function decide(run, envelope, candidates, verdict, leaf)
  local given = verdict and answer(verdict, transitions.topic_key(run, key_of(run, candidates)))
  local chosen, outcome, reason, detail = transitions.decide(run, envelope, candidates, given)
  local validated = envelope.validated
  if validated then
    envelope.validated = nil
  end
  if chosen then
    return {
      transition = chosen, leaf = leaf, changes = outcome, validated = validated, merge = "",
      noted_payload = false, exits = NONE, stopped = NONE, jobs = NONE,
    }
  elseif outcome == "question" then
    reason = { numbers = reason, source = candidates[1].source, candidates = candidates }
    reason.key = key_of(run, candidates)
    for _, each in ipairs(candidates) do
      reason.cut = reason.cut or each.interrupt and use("microsteps").first_cut(run, each)
    end
  end
  return nil, outcome, reason, detail
end

-- Of two transitions that would leave one state, the earlier wins, unless its source holds the
-- other's.
local function add_unless_preempted(run, chosen, choice)
  if not chosen[1] then
    return { choice }
  end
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

-- Of the transitions `on` at these `places`: those to try, and the one after them that is held.
local function eligible(on, places, sort)
  if not sort and #places == #on then
    return on
  end
  local candidates = {}
  for _, place in ipairs(places) do
    local sorted = sort and sort(on[place])
    if sorted == "held" then
      return candidates, { transition = on[place], held = true }
    end
    candidates[#candidates + 1] = not sorted and on[place] or nil
  end
  return candidates
end

-- `sort(candidate)`, if given, says "skip" of one that is not to be tried, and "held" of one that
-- may be selected but whose guard must not be asked yet; the choice then has `held`.
--
-- Returns the choices, in order, and the first refusal: {reason, detail}. Or returns nil, and
-- "question" or "rejected" as `transitions.try` does.
function selection.select(run, envelope, event, verdict, sort)
  local chosen, refusal, decided = NONE, nil, nil
  local leaves = configuration.leaves(run)
  for place = 1, #leaves do
    local leaf = leaves[place]
    for level = 1, #(leaf.sources[event] or NONE) do
      local source = leaf.sources[event][level]
      local on = row_of(run, source[1]).on[event]
      local candidates, held = eligible(on, source[2], sort)
      -- Several leaves may come to one source, whose guards are asked once.
      local is_shared = #candidates == #on and source[1] ~= leaf.path[#leaf.path]
      local choice
      if is_shared and decided and decided[on] ~= nil then
        choice = decided[on]
      elseif candidates[1] then
        local outcome, reason, detail
        choice, outcome, reason, detail = decide(run, envelope, candidates, verdict, leaf)
        if not choice and reason ~= "guard_refused" then
          return nil, outcome, reason, detail
        end
        refusal = refusal or not choice and { reason, detail } or nil
        if is_shared then
          decided = decided or {}
          decided[on] = choice or false
        end
      end
      if held and not choice and held.transition.guarded then
        -- What would be tried after it is not known.
        return { held }
      elseif choice or held then
        chosen = add_unless_preempted(run, chosen, choice or held)
        break
      end
    end
  end
  return chosen, refusal
end

return selection
