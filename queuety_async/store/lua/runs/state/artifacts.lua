-- A run's artifacts, in its side hash: a roster of keys, and for each a field with its content and
-- one with {description, state name, created, updated}.
local batch, rosters, runs = use("batch"), use("rosters"), use("runs")
local artifacts = {}

function artifacts.keys(run)
  return rosters.members(run, "artifacts")
end

-- A false value if there is no such artifact.
function artifacts.about(run, key)
  local stored = runs.side_get(run, "about:" .. key)
  return stored and cmsgpack.unpack(stored)
end

function artifacts.content(run, key)
  return runs.side_get(run, "artifact:" .. key)
end

-- Without content, the artifact is deleted. Returns whether there was one before.
function artifacts.put(run, key, description, content, action)
  local old = artifacts.about(run, key)
  local about = { description, (action or run).state_name, old and old[3] or batch.now, batch.now }
  run.more.artifact_writes = (run.more.artifact_writes or 0) + 1
  rosters[content and "add" or "remove"](run, "artifacts", key)
  runs.side_set(run, "about:" .. key, content and cmsgpack.pack(about) or false)
  runs.side_set(run, "artifact:" .. key, content or false)
  return old and true or false
end

return artifacts
