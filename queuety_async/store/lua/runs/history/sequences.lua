-- Read a run's two lists, the timeline and the chunks. Each element is packed, and starts with
-- the number of events before it.
local sequences = {}
local MOST_ELEMENTS = 2048

-- The first number in a packed array, without unpacking the rest.
local function events_before(packed)
  local _, before = cmsgpack.unpack_one(packed, 1)
  return before
end

-- How many of the first `count` places, from 0, pass a test that holds up to some place.
function sequences.bisect(count, passes)
  local low, high = 0, count
  while low < high do
    local middle = math.floor((low + high) / 2)
    if passes(middle) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- How many elements have fewer than `event` events before them.
function sequences.count_before(key, event)
  return sequences.bisect(redis.call("LLEN", key), function(place)
    return events_before(redis.call("LINDEX", key, place)) < event
  end)
end

-- A packed array of elements that are packed already.
function sequences.splice(elements)
  return struct.pack(">BI4", 0xdd, #elements) .. table.concat(elements)
end

-- A bounded page of the elements from `first` up to, but not including, `limit`.
function sequences.page(key, first, limit)
  local elements = use("paging")(math.min(limit - first, MOST_ELEMENTS), function(done, count)
    return redis.call("LRANGE", key, first + done, first + done + count - 1)
  end)
  return elements
end

return sequences
