-- Why the state cannot take the changes that a transition's `update=` returned, if it cannot.
--
-- They follow the transition's merge, whose fields are `merged`, so this allows for that.
local data, runs = use("data"), use("runs")

return function(run, changes, merged)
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
  return runs.is_large(run) and use("excess")(run, changes)
end
