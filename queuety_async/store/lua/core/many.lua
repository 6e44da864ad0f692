-- Redis commands with any number of arguments: `unpack` fails at 8,000 values.
local SLICE = 1000
local many = {}

-- Returns the sum of the integer replies.
function many.write(command, key, values, before)
  local total = 0
  for first = 1, #values, SLICE do
    local last = math.min(first + SLICE - 1, #values)
    if before then
      total = total + redis.call(command, key, before, unpack(values, first, last))
    else
      total = total + redis.call(command, key, unpack(values, first, last))
    end
  end
  return total
end

function many.read(key, fields)
  local count = #fields
  if count <= SLICE then
    return count > 0 and redis.call("HMGET", key, unpack(fields)) or {}
  end
  local values = {}
  for first = 1, count, SLICE do
    local last = math.min(first + SLICE - 1, count)
    for offset, value in ipairs(redis.call("HMGET", key, unpack(fields, first, last))) do
      values[first + offset - 1] = value
    end
  end
  return values
end

function many.joined(first, second)
  local values = {}
  for _, list in ipairs({ first, second }) do
    for position = 1, #list do
      values[#values + 1] = list[position]
    end
  end
  return values
end

-- Apply {field = value or false} to a hash. Setting comes first, so the key never vanishes.
function many.apply(key, writes)
  local set, count, removed = {}, 0, nil
  for field, value in pairs(writes) do
    if value then
      set[count + 1], set[count + 2] = field, value
      count = count + 2
    else
      removed = removed or {}
      removed[#removed + 1] = field
    end
  end
  if count > SLICE then
    many.write("HSET", key, set)
  elseif count > 0 then
    redis.call("HSET", key, unpack(set, 1, count))
  end
  if removed then
    many.write("HDEL", key, removed)
  end
end

return many
