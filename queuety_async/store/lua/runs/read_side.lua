-- Read a field of the side hash of a run or job, or with `only_ask` whether it is there.
--
-- Reply  the value, or true; false if it is missing
local runs = use("runs")

return function(id, field, only_ask)
  local owner = use("batch").archive and runs.read(id) or { id = id }
  local value = runs.side_get(owner, field)
  return value and (only_ask or value), true
end
