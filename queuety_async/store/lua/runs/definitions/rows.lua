-- Read the transition table, one state's row at a time. `store/operations/definitions.py` writes
-- it.
local by_definition = {}
local rows = { known = by_definition }

function rows.find(definition, state)
  local known = by_definition[definition]
  if not known then
    known = {}
    by_definition[definition] = known
  end
  if not known[state] then
    local stored = redis.call("HGET", keys.definitions, definition .. "\n" .. state)
    known[state] = stored and cjson.decode(stored)
  end
  return known[state]
end

-- The numbers of the states that take an event, or false if none does.
function rows.takers(definition, event)
  return rows.find(definition, "\n" .. event)
end

-- {schema, needs_visit}, which hold for an event whichever state takes it.
function rows.traits(definition, event)
  return rows.find(definition, "\n\n" .. event) or {}
end

return rows
