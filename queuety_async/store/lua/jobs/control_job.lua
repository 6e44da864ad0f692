-- Cancel or expire a live job, or retry or purge a dead letter.
--
-- `terms` are the job's. A retry sets a new `detail`, and goes to the end of its order.
-- With `stamp`, a dead letter counts only if it has not been retried since it got that one.
--
-- Reply  {whether it was done, the status that it had, "" or the live job whose key keeps it
--        from a retry}, or nil for an unknown id
local job_states, jobs = use("job_states"), use("jobs")
local lanes, tasks = use("lanes"), use("tasks")
local controls = {}

-- Take a waiting job out of its lane, so that it no longer counts as depth.
local function withdraw(id, state, own_lane)
  local lane, entry = state.lane, state.entry
  if lane == "" then
    lane, entry = own_lane, string.match(redis.call("HGET", keys.jobs, id), "^[^\n]*")
  end
  local resumed = lane == lanes.front(lane)
  return not resumed and lanes.is_declared(lanes.key(lane))
    and redis.call("XDEL", lanes.key(lane), entry) == 1
end

-- The entry of a cancelled job is "expired", or "running" until its worker lets go of it
-- (leave_cancelled.lua). Until then, the next job of its order waits.
local function cancel(id, state, terms, entry)
  job_states.write(id, "cancelled", terms.lane, entry, state.detail)
  if state.status == "behind" then
    use("order").withdraw(terms.order, id, state)
  elseif not (state.status == "pending" and withdraw(id, state, terms.lane)) then
    tasks.revoke(state.lane, id)
  end
  if terms.order and entry ~= "running" then
    use("order").leave(terms.order, id)
  end
  jobs.ended(id, "cancelled", terms)
end

function controls.cancel(id, state, terms)
  cancel(id, state, terms, state.status == "processing" and "running" or nil)
end

function controls.expire(id, state, terms)
  cancel(id, state, terms, "expired")
end

function controls.retry(id, state, terms, detail)
  if terms.key and redis.call("HSETNX", keys.job_keys, terms.key, id) == 0 then
    local holder = redis.call("HGET", keys.job_keys, terms.key)
    if holder ~= id then
      return holder
    end
  end
  jobs.unbury(id, state)
  job_states.write(id, "pending", terms.lane, nil, detail)
  if terms.order then
    use("order").join(terms.order, terms.lane, id, detail)
  else
    tasks.push(terms.lane, id)
  end
end

function controls.purge(id, state, terms)
  jobs.unbury(id, state)
  jobs.erase(id, terms)
end

return function(id, control, stamp, ...)
  local state = job_states.read(id)
  if not state then
    return nil
  end
  local allowed = state.status == "buried" and (stamp or state.entry) == state.entry
  if control == "cancel" or control == "expire" then
    allowed = job_states.live(state)
  end
  local rival = allowed and controls[control](id, state, ...)
  return { allowed and not rival, state.status, rival or "" }
end
