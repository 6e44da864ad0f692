-- What saving a chart does beyond saving any run.
--
-- The run's own bucket (index.lua) names only the state that holds its regions, so each leaf of
-- those has an entry too. That stays put as the run goes between running and waiting.
local index = use("index")
local chart_saving = {}
local NONE = {}
local PHASES = { running = "live", waiting = "live" }

-- What `chart_saving.follow` must know of how a run was saved.
function chart_saving.note(run, status)
  local more, tokens = run.more, NONE
  if more.actions then
    tokens = {}
    for position, action in ipairs(more.actions) do
      tokens[position] = action.fencing_token
    end
  end
  local leaves, phase = more.leaves[2] and more.leaves or NONE, PHASES[status] or status
  return { definition = run.definition, leaves = leaves, phase = phase, tokens = tokens }
end

local function bucket(saved, leaf)
  return "leaf\n" .. saved.definition .. "\n" .. leaf .. "\n" .. saved.phase .. "\n"
end

-- Either may be nil: for a run that is new, is gone, or is not a chart on that side of a migration.
function chart_saving.follow(run, was, now)
  local item, old, new = run.stamp .. run.id, was and was.leaves or NONE, now and now.leaves or NONE
  local is_alike = was and now and was.definition == now.definition and was.phase == now.phase
  for place = 1, #old > #new and #old or #new do
    if not is_alike or old[place] ~= new[place] then
      if old[place] then
        index.remove(bucket(was, old[place]), item)
      end
      if new[place] then
        index.add(bucket(now, new[place]), item)
      end
    end
  end
  -- The action inputs that were left for a claim are out of date.
  for place = 1, was and #was.tokens or 0 do
    redis.call("HDEL", keys.briefs, run.id .. "/" .. was.tokens[place])
  end
end

return chart_saving
