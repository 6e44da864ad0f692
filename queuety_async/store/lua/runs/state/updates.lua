-- Apply what a transition's `update=` returned: {assign, extend, remove}, from a verdict.
--
-- They follow the transition's merge, so the check allows for that, and it writes nothing.
local data, runs = use("data"), use("runs")
local updates = {}

-- The changes for one transition of one state, if it has any (see `Verdict`).
function updates.of(verdict, state_name, transition)
  return verdict.updates and verdict.updates[state_name .. "\n" .. transition.number]
end

-- Why the state cannot take them, if it cannot. `merged` is the fields that are merged first.
function updates.refusal(run, changes, merged)
  if runs.is_large(run) and not use("state_size")(run, changes) then
    return "the state would pass its limit of " .. LIMITS.state_bytes / 2 ^ 20 .. " MiB"
  end
  local extend, is_merged = changes[2], {}
  for position = 1, #merged, 2 do
    is_merged[merged[position]] = true
  end
  for position = 1, #extend, 2 do
    local key = extend[position]
    if is_merged[key] or not data.can_append(run, key, extend[position + 1]) then
      return "its update appends to " .. key .. ", which is merged or is not a list"
    end
  end
end

return updates
