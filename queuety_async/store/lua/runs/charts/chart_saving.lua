-- What saving a chart does beyond saving any run.
--
-- The run's own bucket (index.lua) names only the state that holds its regions, so each leaf of
-- those has an entry too. That stays put as the run goes between running and waiting.
local index = use("index")
local chart_saving = {}
local NONE = {}

-- What `chart_saving.follow` must know of how the run was last saved.
function chart_saving.note(run, status)
  local more, tokens = run.more, {}
  for position, action in ipairs(more.actions or NONE) do
    tokens[position] = action.fencing_token
  end
  local shelf = "leaf\n" .. run.definition .. "\n"
  local phase = "\n" .. ((status == "running" or status == "waiting") and "live" or status) .. "\n"
  return { shelf, more.leaves and more.leaves[2] and more.leaves or NONE, phase, tokens }
end

-- Either may be nil: for a run that is new, is gone, or is not a chart on that side of a migration.
function chart_saving.follow(run, was, now)
  local item, stays = run.stamp .. run.id, {}
  local is_alike = was and now and was[1] == now[1] and was[3] == now[3]
  for place, leaf in ipairs(was and was[2] or NONE) do
    stays[place] = is_alike and now[2][place] == leaf
    if not stays[place] then
      index.remove(was[1] .. leaf .. was[3], item)
    end
  end
  for place, leaf in ipairs(now and now[2] or NONE) do
    if not stays[place] then
      index.add(now[1] .. leaf .. now[3], item)
    end
  end
  for _, token in ipairs(was and was[4] or NONE) do
    redis.call("HDEL", keys.briefs, run.id .. "/" .. token)
  end
end

return chart_saving
