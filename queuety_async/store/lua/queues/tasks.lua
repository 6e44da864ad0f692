-- Move tasks between lanes, the timers and the parking lot. A task is in one place at a time.
--
-- A task is a ref: a job's id, "run/fencing token" for an action, "run/wpermit" for a workflow's
-- step, that with a suffix for a branch (fans.lua), or "run/v" for a verdict. One that has been
-- claimed before has a resumption: "workers lost,priority,first entry", and after a hang
-- ",finding".
local batch, lanes = use("batch"), use("lanes")
local tasks = {}
local WOKEN, WOKEN_KEPT_MS, PARKED_WITHIN_MS = "woken", 600000, 5000

-- The ref of a run's task has a slash, and only jobs record where they are.
local function track(ref, status, lane, entry)
  if not string.find(ref, "/", 1, true) then
    use("job_states").track(ref, status, lane, entry)
  end
end

local function count(place, lane, change)
  use("counts").add(place .. "\n" .. lanes.queue(lane), change)
end

local function timer(lane, ref, resumption)
  return "task\n" .. lane .. "\n" .. ref .. "\n" .. (resumption or "")
end

function tasks.delay(lane, ref, due, resumption)
  use("timers").set(timer(lane, ref, resumption), due)
  count("delayed", lane, 1)
  track(ref, "delayed", lane, string.format("%d", due))
end

function tasks.delay_new_jobs(lane, ids, dues)
  local members, states, state = {}, {}, nil
  for position, id in ipairs(ids) do
    if dues[position] ~= dues[position - 1] then
      state = use("job_states").head("delayed", lane, string.format("%d", dues[position]))
    end
    members[position], states[2 * position - 1], states[2 * position] = timer(lane, id), id, state
  end
  if state then
    use("timers").set_for_jobs(members, dues)
    count("delayed", lane, #ids)
    use("many").write("HSET", keys.job_states, states)
  end
end

function tasks.undelay(lane, ref)
  local found = use("timers").cancel(timer(lane, ref))
  if found then
    count("delayed", lane, -1)
  end
  return found
end

function tasks.push(lane, ref, resumption)
  local key = lanes.key(lane)
  if not lanes.is_declared(key) then
    -- A worker moves it on at once, and the sender learns to declare this lane.
    batch.tell("undeclared", lane)
    return tasks.delay(lane, ref, batch.now, resumption)
  end
  local entry
  if resumption and resumption ~= "" then
    entry = redis.call("XADD", key, "*", "t", ref, "h", resumption)
  else
    entry = redis.call("XADD", key, "*", "t", ref)
  end
  lanes.mark_ready(lane)
  track(ref, "pending", lane, entry)
end

-- For a task whose timer was just taken.
function tasks.promote(lane, ref, resumption)
  count("delayed", lane, -1)
  tasks.push(lane, ref, resumption)
end

-- Park claimed tasks of one lane, but for those that were woken meanwhile.
function tasks.park(lane, refs, resumptions)
  local many, writes, parked = use("many"), {}, {}
  for position, mark in ipairs(many.read(keys.parked, refs)) do
    local ref, resumption = refs[position], resumptions[position]
    if mark == WOKEN then
      tasks.forget_wake(ref)
      tasks.push(lanes.front(lane), ref, resumption)
    else
      local number = #parked + 1
      parked[number] = ref
      writes[2 * number - 1], writes[2 * number] = ref, lane .. "\n" .. resumption
    end
  end
  many.write("HSET", keys.parked, writes)
  count("parked", lane, #parked)
  use("job_states").track_claimed(parked, "parked", lane)
end

-- Returns the lane that the task was parked from, if it was.
local function unpark(ref)
  local lane, resumption = string.match(redis.call("HGET", keys.parked, ref) or "", "^(.*)\n(.*)$")
  if lane then
    redis.call("HDEL", keys.parked, ref)
    count("parked", lane, -1)
    tasks.push(lanes.front(lane), ref, resumption)
  end
  return lane
end

-- A budget has room for this task. The grant may outrun the parking, so it leaves a mark.
function tasks.wake(ref)
  if not unpark(ref) then
    redis.call("HSET", keys.parked, ref, WOKEN)
    use("timers").set("woken\n" .. ref, batch.now + WOKEN_KEPT_MS)
    use("timers").set("unparked\n" .. ref, batch.now + PARKED_WITHIN_MS)
  end
end

-- A task that has still not come to be parked may have ended: a worker that had lost it only on
-- this shard got it a waiter. Its line must not wait for it.
function tasks.check_wake(ref)
  if redis.call("HGET", keys.parked, ref) == WOKEN then
    use("outbox").add("pass_over", "00", { ref })
  end
end

function tasks.forget_wake(ref)
  if redis.call("HGET", keys.parked, ref) == WOKEN then
    redis.call("HDEL", keys.parked, ref)
    use("timers").cancel("woken\n" .. ref)
    use("timers").cancel("unparked\n" .. ref)
  end
end

-- "parked"; "delayed", with the time that it is due; or "pending" if it is in a lane.
function tasks.place(lane, ref)
  if (redis.call("HGET", keys.parked, ref) or WOKEN) ~= WOKEN then
    return "parked"
  end
  local due = redis.call("ZSCORE", keys.timers, timer(lane, ref))
  if due then
    return "delayed", math.floor(due)
  end
  return "pending"
end

-- Bring a delayed or parked task before a worker now.
function tasks.hurry(lane, ref)
  if tasks.undelay(lane, ref) then
    tasks.push(lane, ref)
  else
    unpark(ref)
  end
end

-- Stop a task that is no longer wanted. If it is parked or in a lane, the worker that claims
-- it finds it stale, drops it and gives up its place in any budget.
function tasks.revoke(lane, ref)
  if not tasks.undelay(lane, ref) and not unpark(ref) then
    use("hints").revoked(ref)
  end
end

return tasks
