-- Read the transition table, one state's row at a time. `store/definitions.py` writes it.
local rows = {}
local cache = {}

local function read(field)
  local found = cache[field]
  if found == nil then
    local stored = redis.call("HGET", keys.definitions, field)
    found = stored and cjson.decode(stored)
    cache[field] = found or nil
  end
  return found
end

function rows.find(definition, state)
  return read(definition .. "\n" .. state)
end

-- The numbers of the states that take an event, or false if none does.
function rows.takers(definition, event)
  return read(definition .. "\n\n" .. event)
end

return rows
