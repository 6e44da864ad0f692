-- Read a run's two lists, the timeline and the chunks. Each element is packed, and starts with
-- the number of events before it.
local sequences = {}
local SLICE, MOST_ELEMENTS, MOST_BYTES = 32, 2048, 1048576

-- The first number in a packed array, without unpacking the rest.
local function events_before(packed)
  local _, before = cmsgpack.unpack_one(packed, 1)
  return before
end

-- How many elements have fewer than `event` events before them.
function sequences.count_before(key, event)
  local low, high = 0, redis.call("LLEN", key)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if events_before(redis.call("LINDEX", key, middle)) < event then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- A packed array of elements that are packed already.
function sequences.splice(elements)
  return struct.pack(">BI4", 0xdd, #elements) .. table.concat(elements)
end

-- A bounded page of the elements from `first` up to, but not including, `limit`.
function sequences.page(key, first, limit)
  local elements, bytes = {}, 0
  while first + #elements < limit and #elements < MOST_ELEMENTS and bytes < MOST_BYTES do
    local from = first + #elements
    local slice = redis.call("LRANGE", key, from, math.min(from + SLICE, limit) - 1)
    for _, element in ipairs(slice) do
      elements[#elements + 1], bytes = element, bytes + #element
    end
    if #slice == 0 then
      break
    end
  end
  return elements
end

return sequences
