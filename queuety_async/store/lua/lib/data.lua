-- A run's state: one hash field for each key, holding JSON that is never parsed here.
--
-- The field is the quoted key. The value's first byte says who may replace it. Items appended
-- to a list are in further fields, whose number is in `run.more.lists`.
local data = { OWNED = "o", OPEN = "e" }
local QUOTE, UNDERSCORE, OPEN_BYTE = string.byte('"_e', 1, 3)
-- Small appends share a segment up to this size, since reading costs by the segment.
local SEGMENT_BYTES = 2048

local function stored(run, key)
  local value = run.writes[key]
  if value == nil and not run.new then
    value = redis.call("HGET", run.key, key)
  end
  return value
end

local function segment(key, number)
  return number .. key
end

local function drop_segments(run, key)
  local lists = run.more.lists
  if lists and lists[key] then
    for number = 1, lists[key] do
      run.writes[segment(key, number)] = false
    end
    lists[key] = nil
    run.more.lists = next(lists) and lists
  end
end

function data.is_private(key)
  return string.byte(key, 2) == UNDERSCORE
end

-- A scalar's JSON. A missing key gives nil.
function data.scalar(run, key)
  local value = stored(run, key)
  return value and string.sub(value, 2) or nil
end

-- Lua copies and hashes every string that it makes, and table.concat makes one for each doubling
-- of its buffer. One expression makes one string, so join in eights. This uses up `parts`.
local function joined(parts)
  local count = #parts
  while count > 1 do
    local last = count
    count = math.ceil(count / 8)
    for group = 1, count do
      local a, b, c, d, e, f, g, h = unpack(parts, group * 8 - 7, math.min(group * 8, last))
      parts[group] = a .. (b or "") .. (c or "") .. (d or "") .. (e or "") .. (f or "")
        .. (g or "") .. (h or "")
    end
  end
  return parts[1]
end

-- Add the text of a list to `parts`.
local function add_list(parts, base, count, key, read)
  local separator = base == "[]" and "" or ","
  parts[#parts + 1] = string.sub(base, 1, -2)
  for number = 1, count do
    local size = #parts
    parts[size + 1], parts[size + 2], separator = separator, read(segment(key, number)), ","
  end
  parts[#parts + 1] = "]"
  return parts
end

-- Any value's JSON. A missing key gives nil.
function data.value(run, key)
  local json, count = data.scalar(run, key), run.more.lists and run.more.lists[key]
  return count and joined(add_list({}, json, count, key, function(field)
    return stored(run, field)
  end)) or json
end

function data.set(run, key, json, owner)
  drop_segments(run, key)
  run.writes[key] = (owner or data.OWNED) .. json
end

function data.can_append(run, key)
  if run.more.lists and run.more.lists[key] then
    return true
  end
  local json = data.scalar(run, key) or "null"
  return json == "null" or string.sub(json, 1, 1) == "["
end

-- `items` is a JSON array.
function data.append(run, key, items)
  local lists = run.more.lists or {}
  if not lists[key] then
    local base = data.scalar(run, key) or "null"
    run.writes[key] = data.OWNED .. (base == "null" and "[]" or base)
    lists[key] = 0
    run.more.lists = lists
  end
  if items ~= "[]" then
    local added = string.sub(items, 2, -2)
    local last = lists[key] > 0 and stored(run, segment(key, lists[key]))
    if last and #last + #added < SEGMENT_BYTES then
      added = last .. "," .. added
    else
      lists[key] = lists[key] + 1
    end
    run.writes[segment(key, lists[key])] = added
  end
end

-- Apply an action's {assign, extend, remove}. Returns the key that is no list, if one is not.
-- With `keep_open`, a key that senders may replace stays so.
function data.change(run, changes, keep_open)
  local assign, extend, remove = changes[1], changes[2], changes[3]
  for position = 1, #assign, 2 do
    local old = keep_open and stored(run, assign[position])
    local open = old and string.byte(old) == OPEN_BYTE
    data.set(run, assign[position], assign[position + 1], open and data.OPEN)
  end
  for position = 1, #extend, 2 do
    if not data.can_append(run, extend[position]) then
      return extend[position]
    end
    data.append(run, extend[position], extend[position + 1])
  end
  for _, key in ipairs(remove) do
    drop_segments(run, key)
    run.writes[key] = false
  end
end

-- Work out the writes that merging a sender's payload takes. If it would replace an owned
-- value that is not in `allowed` (true allows all), returns nil and that key.
function data.plan_merge(run, payload, allowed)
  local plan = {}
  for position = 1, #payload, 2 do
    local key, json = payload[position], payload[position + 1]
    if not data.is_private(key) then
      local old = stored(run, key)
      local owned = old and string.sub(old, 1, 1) == data.OWNED and old ~= "onull"
      if owned and allowed ~= true and not (allowed and allowed[key]) then
        if old ~= data.OWNED .. json or (run.more.lists and run.more.lists[key]) then
          return nil, key
        end
      end
      plan[#plan + 1] = { key, json, owned and data.OWNED or data.OPEN }
    end
  end
  return plan
end

-- The JSON object of a payload's public fields, or of all of them.
function data.object(payload, with_private)
  local parts, separator = { "{", nil, nil, nil, nil, nil, nil, nil }, ""
  for position = 1, #payload, 2 do
    if with_private or not data.is_private(payload[position]) then
      parts[#parts + 1], separator = separator .. payload[position] .. ":", ","
      parts[#parts + 1] = payload[position + 1]
    end
  end
  parts[#parts + 1] = "}"
  return joined(parts)
end

function data.written_bytes(run)
  local total = 0
  for field, value in pairs(run.writes) do
    if value and string.byte(field) == QUOTE then
      total = total + #value
    end
  end
  return total
end

-- The whole state as JSON, with unsaved writes, and the keys that senders may replace.
function data.json(run, public_only)
  local flat, writes = run.new and {} or redis.call("HGETALL", run.key), run.writes
  local parts, separator, open = { "{", nil, nil, nil, nil, nil, nil, nil }, "", {}
  local lists, by_field = run.more.lists, nil
  if lists or next(writes) then
    by_field = {}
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
  end
  for position = 1, #flat, 2 do
    local key, value = flat[position], flat[position + 1]
    local first, second = string.byte(key, 1, 2)
    if by_field then
      value = by_field[key]
    end
    if value and first == QUOTE and not (public_only and second == UNDERSCORE) then
      local json = string.sub(value, 2)
      parts[#parts + 1], separator = separator .. key .. ":", ","
      if lists and lists[key] then
        add_list(parts, json, lists[key], key, function(field)
          return by_field[field]
        end)
      else
        parts[#parts + 1] = json
      end
      if string.byte(value) == OPEN_BYTE then
        open[#open + 1] = key
      end
    end
  end
  parts[#parts + 1] = "}"
  return joined(parts), open
end

return data
