-- Read a run's artifacts, or the one that has `only_key`.
--
-- Reply  a list of {key, description, state name, created, updated, content}, or nil
local artifacts, runs = use("artifacts"), use("runs")

return function(id, only_key, with_content)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local found = {}
  for _, key in ipairs(only_key and { only_key } or artifacts.keys(run)) do
    local about = artifacts.about(run, key)
    if about then
      local content = with_content and artifacts.content(run, key) or "null"
      found[#found + 1] = { key, about[1], about[2], about[3], about[4], content }
    end
  end
  return found, true
end
