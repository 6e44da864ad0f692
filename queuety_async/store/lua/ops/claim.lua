-- Claim up to `count` tasks from some queues, highest lane first, the queues in equal shares.
--
-- `passed[priority + 1]` counts the tasks claimed past that lane while it had work. The worker
-- keeps these between calls; a lane is owed one task for every PASSES of them.
--
-- Reply  {claims, the queues that still have work, passed}, or nil if the lease is lost.
--        A claim is {lane, has a queue budget, entries, refs, histories, details, specs}.
--        Histories and details are {position, text, ...}. A spec is false unless the task is a
--        job; a job that is no longer pending has the detail "stale".
local job_states, lanes, many = use("job_states"), use("lanes"), use("many")
local PASSES, HISTORY = 50, "^%d+,[0-3],%d+%-%d+$"

local function read(lane, token, count)
  local key = lanes.key(lane)
  local reply = redis.pcall(
    "XREADGROUP", "GROUP", lanes.GROUP, token, "COUNT", count, "STREAMS", key, ">"
  )
  if reply and reply.err then
    redis.call("XGROUP", "CREATE", key, lanes.GROUP, "0", "MKSTREAM")
    return read(lane, token, count)
  end
  return reply and reply[1][2] or {}
end

local function start_jobs(refs)
  local ids, positions, details = {}, {}, {}
  for position, ref in ipairs(refs) do
    if not string.find(ref, "/", 1, true) then
      local number = #ids + 1
      ids[number], positions[number] = ref, position
    end
  end
  local writes, count, processing = {}, 0, job_states.head("processing")
  for number, stored in ipairs(many.read(keys.job_states, ids)) do
    local state = stored and job_states.parse(stored)
    local live = not state or job_states.live(state)
    if live then
      writes[count + 1] = ids[number]
      writes[count + 2] = state and processing .. state.detail or processing
      count = count + 2
    end
    if state and (not live or state.detail ~= "") then
      details[#details + 1] = positions[number]
      details[#details + 1] = live and state.detail or "stale"
    end
  end
  many.write("HSET", keys.job_states, writes)
  return details
end

local function to_claim(source, found)
  local entries, refs, histories = {}, {}, {}
  for position, entry in ipairs(found) do
    local fields = entry[2]
    entries[position], refs[position] = entry[1], fields[2] or ""
    if fields[4] and string.find(fields[4], HISTORY) then
      histories[#histories + 1] = position
      histories[#histories + 1] = fields[4]
    end
  end
  return { source.lane, source.budgeted, entries, refs, histories, start_jobs(refs) }
end

-- The lanes that have work, by priority + 1.
local function ready_lanes(queues)
  local levels = { {}, {}, {}, {}, {} }
  for _, queue in ipairs(queues) do
    local name = lanes.queue("0" .. queue)
    local flags = redis.call("HMGET", keys.queues, "paused\n" .. name, "budgeted\n" .. name)
    local names = { "0" .. queue, "1" .. queue, "2" .. queue, "3" .. queue, "4" .. queue }
    local paused, budgeted = flags[1], flags[2] ~= false
    for level, ready in ipairs(redis.call("SMISMEMBER", keys.ready, unpack(names))) do
      if ready == 1 and not paused then
        table.insert(levels[level], { lane = names[level], queue = queue, budgeted = budgeted })
      end
    end
  end
  return levels
end

local function claim(token, count, queues, passed)
  if not use("leases").holds(token) then
    return nil, true
  end
  local levels, claims = ready_lanes(queues), {}

  local function take(level, wanted)
    local sources, taken = levels[level], 0
    while taken < wanted and sources[1] do
      local share = math.ceil((wanted - taken) / #sources)
      local source = table.remove(sources, 1)
      local found = read(source.lane, token, share)
      if #found < share then
        lanes.mark_empty(source.lane)
      else
        sources[#sources + 1] = source
      end
      if found[1] then
        claims[#claims + 1] = to_claim(source, found)
      end
      taken = taken + #found
    end
    count = count - taken
    return taken
  end

  for level = 1, #passed do
    local owed = math.min(count, math.floor(passed[level] / PASSES))
    passed[level] = passed[level] - PASSES * take(level, owed)
  end
  for level = #levels, 1, -1 do
    local taken = take(level, count)
    for lower = 1, level - 1 do
      passed[lower] = levels[lower][1] and passed[lower] + taken or 0
    end
  end
  local still_ready = {}
  for _, sources in ipairs(levels) do
    for _, source in ipairs(sources) do
      still_ready[#still_ready + 1] = source.queue
    end
  end
  return { claims, still_ready, passed }, #claims == 0
end

local function add_specs(reply)
  for _, claimed in ipairs(reply and reply[1] or {}) do
    claimed[7] = many.read(keys.jobs, claimed[4])
  end
  return reply
end

return { run = claim, expand = add_specs }
