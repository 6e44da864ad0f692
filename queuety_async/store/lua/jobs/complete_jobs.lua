-- Complete jobs that hold no key and made no effects. `items` is {entry, id, detail, ...},
-- and if they are `ordered`, each has its key of order as a fourth. A job that was cancelled
-- meanwhile stays cancelled.
--
-- Reply  false if the lease is lost and nothing was written
local claimed, job_states, jobs, many = use("claimed"), use("job_states"), use("jobs"), use("many")
local FIRST_BYTE_IF_LIVE = string.byte("processing")

return function(token, lane, ordered, items)
  if not use("leases").holds(token) then
    return false
  end
  local ids, writes, count, completed = {}, {}, 0, job_states.head("completed")
  local width = ordered and 4 or 3
  for number = 1, #items / width do
    ids[number] = items[width * (number - 1) + 2]
  end
  for number, state in ipairs(many.read(keys.job_states, ids)) do
    local before = width * (number - 1)
    claimed.finish(lane, items[before + 1])
    if state and string.byte(state) == FIRST_BYTE_IF_LIVE then
      writes[count + 1], writes[count + 2] = ids[number], completed .. items[before + 3]
      count = count + 2
      jobs.completed(ids[number])
    end
    if ordered then
      use("order").leave(items[before + 4], ids[number])
    end
  end
  many.write("HSET", keys.job_states, writes)
  return true
end
