-- Write JSON objects from fields, as lists of parts that Python joins.
--
-- Lua copies and hashes every string that it makes, so a value is passed on as it was read.
local documents = {}
local QUOTE, UNDERSCORE, OPEN_BYTE = string.byte('"_\n', 1, 3)
local NOTHING = {}

-- Add the start of a list or text and its segments (data.lua) after the `size` parts so far.
local function add_list(parts, size, base, key, count, by_field)
  local closer = string.sub(base, -1)
  local between = closer == "]" and "," or ""
  local separator = #base > #" []" and between or ""
  parts[size + 1] = string.sub(base, 1, -2)
  for number = 1, count do
    local segment = by_field[number .. key]
    parts[size + 2 * number], parts[size + 2 * number + 1], separator = separator, segment, between
  end
  parts[size + 2 * count + 2] = closer
  return size + 2 * count + 2
end

function documents.object(fields)
  local parts, size, separator = { "{" }, 1, ""
  for position = 1, #fields, 2 do
    parts[size + 1], parts[size + 2] = separator .. fields[position] .. ":", fields[position + 1]
    size, separator = size + 2, ","
  end
  parts[size + 1] = "}"
  return parts
end

-- The run's hash by field, with unsaved writes. New fields are also added to `flat`.
local function overlay(flat, writes)
  local by_field = {}
  for position = 1, #flat, 2 do
    by_field[flat[position]] = flat[position + 1]
  end
  for field, value in pairs(writes) do
    if by_field[field] == nil then
      flat[#flat + 1] = field
      flat[#flat + 1] = value
    end
    by_field[field] = value
  end
  return by_field
end

local function assemble(run, flat, lists, public_only, open)
  local by_field = (lists ~= NOTHING or next(run.writes)) and overlay(flat, run.writes)
  local parts, size, separator = { "{" }, 1, ""
  for position = 1, #flat, 2 do
    local key, value = flat[position], flat[position + 1]
    local first, second = string.byte(key, 1, 2)
    if by_field then
      value = by_field[key]
    end
    if value and first == QUOTE and not (public_only and second == UNDERSCORE) then
      parts[size + 1], separator = separator .. key .. ":", ","
      if lists[key] then
        size = add_list(parts, size + 1, value, key, lists[key], by_field)
      else
        parts[size + 2], size = value, size + 2
      end
      if open and string.byte(value) == OPEN_BYTE then
        open[#open + 1] = key
      end
    end
  end
  parts[size + 1] = "}"
  return parts
end

-- The whole state, with unsaved writes. The keys that senders may replace are added to `open`.
function documents.state(run, public_only, open)
  local flat = run.new and {} or redis.call("HGETALL", run.key)
  return assemble(run, flat, run.more.lists or NOTHING, public_only, open)
end

-- One value of the state, or nil for a missing key.
function documents.value(run, key)
  local data, count = use("data"), run.more.lists and run.more.lists[key]
  local parts, segments = { data.stored(run, key) or nil }, {}
  if count then
    for number = 1, count do
      segments[number .. key] = data.stored(run, number .. key)
    end
    add_list(parts, 0, parts[1], key, count, segments)
  end
  return parts[1] and table.concat(parts)
end

-- An action's own payload has "" for a list or text that it returned whole, and only added to.
function documents.whole_payload(run, fields)
  local whole = fields
  for position = 2, #fields, 2 do
    if fields[position] == "" then
      whole = whole == fields and use("many").joined(fields) or whole
      whole[position] = documents.value(run, fields[position - 1]) or "null"
    end
  end
  return whole
end

-- The state if `wanted` is true, or those of its keys that `wanted` lists; otherwise nil.
function documents.select(run, wanted)
  if type(wanted) ~= "table" then
    return wanted and documents.state(run) or nil
  end
  local fields = {}
  for _, key in ipairs(wanted) do
    local json = documents.value(run, key)
    if json then
      fields[#fields + 1] = key
      fields[#fields + 1] = json
    end
  end
  return documents.object(fields)
end

function documents.bytes(parts)
  local total = 0
  for position = 1, #parts do
    total = total + #parts[position]
  end
  return total
end

return documents
