-- Read a page of any key of the shard from `position`, for an export of the whole namespace.
--
-- Reply  a `KeyPage`, with values as write_keys.lua takes them
local many = use("many")
local PAGE, ENTRIES = 500, 64
local readers = {}

local function after(position, count, is_last)
  return is_last and "0" or tostring(position + count)
end

function readers.none()
  return {}, "0"
end

function readers.hash(key, position)
  local page = redis.call("HSCAN", key, position, "COUNT", 16)
  local values, bytes = page[2], use("documents").bytes(page[2])
  while page[1] ~= "0" and bytes < LIMITS.reply_bytes / 4 and #values < 2 * PAGE do
    page = redis.call("HSCAN", key, page[1], "COUNT", 16)
    values, bytes = many.joined(values, page[2]), bytes + use("documents").bytes(page[2])
  end
  return values, page[1]
end

function readers.list(key, position)
  local length = redis.call("LLEN", key)
  local values = use("sequences").page(key, tonumber(position), length)
  return values, after(position, #values, position + #values >= length)
end

function readers.set(key)
  return redis.call("SMEMBERS", key), "0"
end

function readers.zset(key, position)
  local flat = redis.call("ZRANGE", key, position, position + PAGE - 1, "WITHSCORES")
  for place = 1, #flat, 2 do
    flat[place], flat[place + 1] = flat[place + 1], flat[place]
  end
  return flat, after(position, PAGE, #flat < 2 * PAGE)
end

function readers.stream(key, position)
  local entries = redis.call("XRANGE", key, "(" .. position, "+", "COUNT", ENTRIES)
  return entries, #entries < ENTRIES and "0" or entries[ENTRIES][1]
end

return function(name, position)
  local key = use("batch").prefix .. name
  local kind = redis.call("TYPE", key).ok
  local values, following = readers[kind](key, position)
  local is_run = string.sub(name, 1, #NAMES.run) == NAMES.run
  local stub = is_run and position == "0" and redis.call("HGET", key, "stub")
  return wire.KeyPage{
    kind = kind, values = values, position = following,
    object = stub and (cmsgpack.unpack(stub)) or "",
  }, true
end
