-- A run's artifacts, in its side hash: a field for each content, and one that lists them all
-- as {key = {description, state name, created, updated}}.
local batch, runs = use("batch"), use("runs")
local artifacts = {}

function artifacts.list(run)
  local stored = runs.side_get(run, "artifacts")
  return stored and cmsgpack.unpack(stored) or {}
end

function artifacts.content(run, key)
  return runs.side_get(run, "artifact:" .. key)
end

-- Without content, the artifact is deleted. Returns whether there was one before.
function artifacts.put(run, key, description, content)
  local listed = artifacts.list(run)
  local old = listed[key]
  listed[key] = content and { description, run.state, old and old[3] or batch.now, batch.now }
  run.more.artifacts = next(listed) and true
  runs.side_set(run, "artifacts", next(listed) ~= nil and cmsgpack.pack(listed))
  runs.side_set(run, "artifact:" .. key, content or false)
  return old ~= nil
end

return artifacts
