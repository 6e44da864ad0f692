-- Claim up to `count` tasks from some queues, highest lane first, the queues in equal shares.
--
-- `passed[priority + 1]` counts the tasks claimed past that lane while it had work, or is -1. The
-- worker keeps these between calls; a lane is owed one task for every PASSES of them. If `partial`,
-- the worker has more queues than these, so a lane that is not seen here may still have work.
--
-- If `sharing`, the worker takes no more than its share among all workers.
--
-- Reply  {claims, the queues that still have work, passed, whether work was left for others}, or
--        nil if the lease is lost.
--        A claim is {lane, has a queue budget, entries, refs, resumptions, details, specs,
--        action inputs}.
--        Resumptions and details are lists of {position, text}. A spec is false unless the task
--        is a job, and the specs end once the reply is large. A job that is no longer pending has
--        the detail "stale".
local lanes, many = use("lanes"), use("many")
local PASSES, RESUMPTION, LEVELS = 50, "^%d+,[0-3],%d+%-%d+,?%l*$", lanes.FRONT + 1
local MOST_PASSED, MOST_SHARING = 20 * PASSES, 64

local function read(lane, token, count)
  local key = lanes.key(lane)
  local reply = redis.pcall(
    "XREADGROUP", "GROUP", lanes.GROUP, token, "COUNT", string.format("%d", count),
    "STREAMS", key, ">"
  )
  if reply and reply.err then
    redis.call("XGROUP", "CREATE", key, lanes.GROUP, "0", "MKSTREAM")
    return read(lane, token, count)
  end
  return reply and reply[1][2] or {}
end

local function start_jobs(ids, positions, details)
  local job_states = use("job_states")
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
      details[#details + 1] = { positions[number], live and state.detail or "stale" }
    end
  end
  many.write("HSET", keys.job_states, writes)
end

local function to_claim(source, found)
  local entries, refs, resumptions, details = {}, {}, {}, {}
  local job_ids, positions, jobs = {}, {}, 0
  for position = 1, #found do
    local fields = found[position][2]
    local ref = fields[2] or ""
    entries[position], refs[position] = found[position][1], ref
    if not string.find(ref, "/", 1, true) then
      jobs = jobs + 1
      job_ids[jobs], positions[jobs] = ref, position
    end
    if fields[4] and string.find(fields[4], RESUMPTION) then
      resumptions[#resumptions + 1] = { position, fields[4] }
    end
  end
  if jobs > 0 then
    start_jobs(job_ids, positions, details)
  end
  local has_jobs, has_runs = jobs > 0, jobs < #refs
  return { source.lane, source.budgeted, entries, refs, resumptions, details, has_jobs, has_runs }
end

-- The lanes that have work, by priority + 1; false for a priority that has none.
local function ready_lanes(queues)
  local levels = { false, false, false, false, false }
  for _, queue in ipairs(queues) do
    local names = { "0" .. queue, "1" .. queue, "2" .. queue, "3" .. queue, "4" .. queue }
    local name = lanes.queue(names[1])
    local flags = redis.call("HMGET", keys.queues, "paused\n" .. name, "budgeted\n" .. name)
    local paused, budgeted = flags[1], flags[2] ~= false
    local ready = redis.call("SMISMEMBER", keys.ready, unpack(names))
    for level = 1, paused and 0 or LEVELS do
      if ready[level] == 1 then
        levels[level] = levels[level] or {}
        table.insert(levels[level], { lane = names[level], budgeted = budgeted })
      end
    end
  end
  return levels
end

-- Add up to `wanted` tasks to `claims`, and return how many. Lanes that run dry leave `sources`.
local function take(token, sources, wanted, claims)
  local taken = 0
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
  return taken
end

-- The lanes' lengths count what others have claimed, so that each gets the same share.
local function share_of(levels)
  local workers, total = #redis.call("ZRANGE", keys.workers, 0, MOST_SHARING - 1), 0
  if workers == 1 then
    return math.huge
  end
  for _, sources in ipairs(levels) do
    for _, source in ipairs(sources or {}) do
      total = total + redis.call("XLEN", lanes.key(source.lane))
    end
  end
  return math.max(1, math.ceil(total / workers))
end

local function claim(token, wanted, queues, passed, partial, sharing)
  if not use("leases").holds(token) then
    return nil, true
  end
  local levels, claims, still_ready = ready_lanes(queues), {}, {}
  local share = sharing and share_of(levels) or wanted
  local count = math.min(wanted, share)
  for level = 1, #passed do
    if levels[level] then
      local owed = math.min(count, math.floor(passed[level] / PASSES))
      local taken = take(token, levels[level], owed, claims)
      count, passed[level] = count - taken, passed[level] - PASSES * taken
    end
  end
  local above = 0
  for level = LEVELS, 1, -1 do
    local sources = levels[level]
    if level < LEVELS then
      local waits = sources and sources[1] or not sources and partial and passed[level] >= 0
      local carried = math.min(math.max(passed[level], 0), MOST_PASSED)
      passed[level] = waits and carried + above or -1
    end
    if sources then
      local taken = take(token, sources, count, claims)
      count, above = count - taken, above + taken
      for _, source in ipairs(sources) do
        still_ready[#still_ready + 1] = string.sub(source.lane, 2)
      end
    end
  end
  return { claims, still_ready, passed, share < wanted and count == 0 }, #claims == 0
end

-- Until now, a claim's last two members say whether it has jobs, and runs' tasks. A resend finds
-- the action inputs gone, and the worker loads them.
local function add_contents(reply)
  local bytes = 0
  for _, claimed in ipairs(reply and reply[1] or {}) do
    local refs = claimed[4]
    claimed[7], bytes = use("paging")(claimed[7] and #refs or 0, function(done, count)
      return redis.call("HMGET", keys.jobs, unpack(refs, done + 1, done + count))
    end, bytes)
    claimed[8] = claimed[8] and many.read(keys.briefs, refs) or {}
    if #claimed[8] > 0 then
      many.write("HDEL", keys.briefs, refs)
    end
  end
  return reply
end

return { run = claim, expand = add_contents }
