-- Store an artifact from outside an attempt, or delete it if there is no content.
--
-- Reply  whether there was one before, or nil for an unknown id
local artifacts, saving = use("artifacts"), use("saving")

return function(id, key, description, content)
  local run = saving.load(id)
  if not run then
    return nil
  end
  local existed = artifacts.put(run, key, description, content)
  saving.save(run)
  return existed
end
