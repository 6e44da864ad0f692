-- Read a page of all that is in a run's own keys, from `position` in its part number `part`.
--
-- Of an archived run it reads the stub, whose fields replace those in the object.
--
-- Reply  an `ExportPage`, whose `part` is 0 after the last; or nil for an unknown id
local parts, runs, stubs = use("parts"), use("runs"), use("stubs")

-- The values, and the next position or "0".
local function read(part, key, position)
  if part <= parts.HASHES then
    local page = redis.call("HSCAN", key, position, "COUNT", 16)
    return page[2], page[1]
  end
  local length = redis.call("LLEN", key)
  local values = use("sequences").page(key, tonumber(position), length)
  return values, position + #values < length and tostring(position + #values) or "0"
end

return function(id, part, position)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local pieces, bytes, definitions = {}, 0, { run.definition }
  if stubs.has_held(run) then
    stubs.refuse(run)
  elseif run.stub then
    pieces[1], part = { 1, stubs.fields(run) }, 0
  end
  while parts[part] and bytes < LIMITS.reply_bytes do
    local values, following = read(part, parts.key(id, part), position)
    pieces[#pieces + 1] = values[1] and { part, values } or nil
    bytes = bytes + use("documents").bytes(values) + 100 * #values
    part, position = following == "0" and part + 1 or part, following
  end
  for definition in pairs(run.more.former or {}) do
    definitions[#definitions + 1] = definition
  end
  return wire.ExportPage{
    version = redis.sha1hex(redis.call("HGET", run.key, "head")), view = runs.view(run),
    definitions = definitions, pieces = pieces,
    part = parts[part] and part or 0, position = position,
    absent = run.stub and stubs.absent(run),
  }, true
end
