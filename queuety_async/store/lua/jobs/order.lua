-- Jobs that have one `ordered_by` key run one at a time. Only the first is a task; the rest have
-- the status "behind", with their place as its entry.
--
-- They are in the index as "order\nkey\nplace\nlane\nid". A key is JSON, so it has no line break.
local job_states = use("job_states")
local order = {}
local PLACE, PLACE_LENGTH = "%012d", 12

local function start_of(key)
  return "order\n" .. key .. "\n"
end

local function count(lane, change)
  use("counts").add("behind\n" .. use("lanes").queue(lane), change)
end

function order.join(key, lane, id, detail)
  local start = start_of(key)
  local last = redis.call(
    "ZRANGE", keys.index, "(" .. start .. "~", "[" .. start, "BYLEX", "REV", "LIMIT", "0", "1"
  )[1]
  local before = last and string.sub(last, #start + 1, #start + PLACE_LENGTH) or 0
  local place = string.format(PLACE, before + 1)
  redis.call("ZADD", keys.index, "0", start .. place .. "\n" .. lane .. "\n" .. id)
  if last then
    job_states.write(id, "behind", lane, place, detail or "")
    count(lane, 1)
  else
    use("tasks").push(lane, id)
  end
end

-- If this job is the first of its key, let the next one go.
function order.leave(key, id)
  local start = start_of(key)
  local first, second = unpack(redis.call(
    "ZRANGE", keys.index, "[" .. start, "(" .. start .. "~", "BYLEX", "LIMIT", "0", "2"
  ))
  if first and string.sub(first, -#id - 1) == "\n" .. id then
    redis.call("ZREM", keys.index, first)
    if second then
      local lane, next_id = string.match(second, "^([^\n]*)\n(.*)$", #start + PLACE_LENGTH + 2)
      count(lane, -1)
      use("tasks").push(lane, next_id)
    end
  end
end

-- For a job that is behind.
function order.withdraw(key, id, state)
  redis.call("ZREM", keys.index, start_of(key) .. state.entry .. "\n" .. state.lane .. "\n" .. id)
  count(state.lane, -1)
end

return order
