-- The start and the end of a job. Its `terms` are Python's `Terms`.
local batch, job_states, many = use("batch"), use("job_states"), use("many")
local jobs = {}
local KEPT_MS, IDS_A_TIMER = 3600000, 500
local PLAIN_ID_LENGTH = 27
local ended, expiring = {}, {}

local function due_time(job)
  return job.at_ms or batch.now + (job.delay_ms or 0)
end

-- `job` is Python's `Job`. Returns the id that stands for it.
function jobs.add(id, job)
  local tasks = use("tasks")
  local spec = string.format("%d-0\n", batch.now) .. job.spec
  local owner = job.key and redis.call("HGET", keys.job_keys, job.key)
  if owner and not job.debounce then
    return owner
  end
  local state = owner and job_states.read(owner)
  if state and state.detail == "" and state.status == "delayed" then
    id = tasks.undelay(state.lane, owner) and owner or id
  end
  if job.key then
    redis.call("HSET", keys.job_keys, job.key, id)
  end
  redis.call("HSET", keys.jobs, id, spec)
  if #id > PLAIN_ID_LENGTH then
    use("belongings").add(id)
  end
  if job.expires then
    local due = job.expires_at_ms or batch.now + job.expires_in_ms
    use("timers").set(use("job_timers").member("expiry", id, job), due)
  end
  if job.order then
    use("order").join(job.order, job.lane, id)
  elseif due_time(job) > batch.now then
    tasks.delay(job.lane, id, due_time(job))
  else
    tasks.push(job.lane, id)
  end
  return id
end

local function release_key(id, key)
  if key and redis.call("HGET", keys.job_keys, key) == id then
    redis.call("HDEL", keys.job_keys, key)
  end
end

-- For a job with no terms: tell those who wait for it, and delete it after an hour.
function jobs.completed(id)
  ended[#ended + 1], expiring[#expiring + 1] = id, id
end

-- A dead letter stays, and so does an idempotency key. The caller sees to the job's order.
function jobs.ended(id, status, terms)
  if terms.expires then
    use("timers").cancel(use("job_timers").member("expiry", id, terms))
  end
  if not terms.keep_ms then
    release_key(id, terms.key)
  end
  if status == "completed" and not terms.keep_ms then
    return jobs.completed(id)
  end
  ended[#ended + 1] = id
  if status ~= "buried" then
    local due = batch.now + (terms.keep_ms or KEPT_MS)
    use("timers").set(use("job_timers").member("kept", id, terms), due)
  end
end

-- For the "kept" timer. A key may be kept for less time than its job.
function jobs.stop_keeping(id, terms)
  local state = job_states.read(id)
  if state and state.at + KEPT_MS > batch.now then
    release_key(id, terms.key)
    use("timers").set(use("job_timers").member("kept", id, terms), state.at + KEPT_MS)
  else
    jobs.erase(id, terms)
  end
end

-- Delete all that there is of a job that has ended.
function jobs.erase(id, terms)
  release_key(id, terms.key)
  if terms.order then
    use("order").leave(terms.order, id)
  end
  use("timers").cancel(use("job_timers").member("kept", id, terms))
  jobs.delete({ id })
  redis.call("UNLINK", jobs.side_key(id))
end

function jobs.delete(ids)
  for position = 1, #ids do
    if #ids[position] > PLAIN_ID_LENGTH then
      use("belongings").remove(ids[position])
    end
  end
  many.write("HDEL", keys.jobs, ids)
  many.write("HDEL", keys.job_states, ids)
end

function jobs.side_key(id)
  return batch.prefix .. NAMES.side .. id
end

function jobs.dead_bucket(lane)
  return "dead\n" .. use("lanes").queue(lane) .. "\n"
end

-- A dead letter's state has its stamp in place of an entry.
function jobs.unbury(id, state)
  use("index").remove(jobs.dead_bucket(state.lane), state.entry .. id)
end

function jobs.flush()
  for first = 1, #expiring, IDS_A_TIMER do
    local ids = table.concat(expiring, " ", first, math.min(first + IDS_A_TIMER - 1, #expiring))
    use("timers").set("jobs\n" .. ids, batch.now + KEPT_MS)
  end
  if #ended == 0 or redis.call("EXISTS", keys.job_watchers) == 0 then
    return
  end
  local watched = {}
  for position, clients in ipairs(many.read(keys.job_watchers, ended)) do
    if clients then
      watched[#watched + 1] = ended[position]
      for client in string.gmatch(clients, "%S+") do
        use("hints").client(client, { ended[position] })
      end
    end
  end
  many.write("HDEL", keys.job_watchers, watched)
end

return jobs
