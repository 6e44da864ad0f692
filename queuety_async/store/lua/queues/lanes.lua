-- Lanes are the streams that carry tasks.
--
-- A lane's name is a priority digit and a queue. The digit 4 is the front lane, for tasks that
-- resume. After a tab may follow the handlers that a worker must have in order to read it.
local batch = use("batch")
local lanes = { GROUP = "workers", FRONT = 4 }
local marked, declared = {}, nil

function lanes.key(lane)
  return batch.prefix .. NAMES.lane .. lane
end

-- Only a run's definition knows its lanes, so the sender may not have declared this one.
function lanes.is_declared(lane_key)
  if not declared then
    declared = {}
    for position = batch.first_lane, #KEYS do
      declared[KEYS[position]] = true
    end
  end
  return declared[lane_key]
end

function lanes.queue(lane)
  return string.match(lane, "^.([^\t]*)")
end

function lanes.front(lane)
  return lanes.FRONT .. string.sub(lane, 2)
end

-- Workers are told only when a lane turns from empty to ready.
function lanes.mark_ready(lane)
  if not marked[lane] then
    marked[lane] = true
    if redis.call("SADD", keys.ready, lane) == 1 then
      redis.call("SADD", keys.lanes, lane)
      use("hints").ready(lane)
    end
  end
end

function lanes.mark_empty(lane)
  marked[lane] = nil
  redis.call("SREM", keys.ready, lane)
end

return lanes
