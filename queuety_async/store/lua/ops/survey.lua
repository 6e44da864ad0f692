-- Find the shard's upkeep: due timers, effects to relay, and leases that have ended.
--
-- Doing upkeep twice is harmless but wasteful, so the worker that finds some has the duty until
-- it finds none, or for DUTY_MS. With `revoke`, leases that have run out are revoked.
--
-- Reply  {timers, effects, revoked tokens, whether another worker has the duty, the time of the
--        next timer or 0, milliseconds until the next lease runs out or 0}.
--        An effect is {entry, shard, kind, target, body}.
local batch, leases = use("batch"), use("leases")
local DUTY_MS, PAGE, MOST_TIMER_BYTES = 1000, 256, 131072

local function first_score(key, above)
  local found = redis.call("ZRANGE", key, above, "+inf", "BYSCORE", "LIMIT", 0, 1, "WITHSCORES")
  return math.floor(tonumber(found[2]) or 0)
end

local function due_timers()
  local later = string.format("(%d", batch.now + 1)
  local due = redis.call("ZRANGE", keys.timers, "-inf", later, "BYSCORE", "LIMIT", 0, PAGE)
  local page, bytes = {}, 0
  for position, member in ipairs(due) do
    if bytes < MOST_TIMER_BYTES then
      page[position], bytes = member, bytes + #member
    end
  end
  return page
end

local function effects()
  local page = {}
  for position, entry in ipairs(redis.call("XRANGE", keys.outbox, "-", "+", "COUNT", PAGE)) do
    local fields = entry[2]
    page[position] = { entry[1], tonumber(fields[2]), fields[4], fields[6], fields[8] }
  end
  return page
end

return function(token, revoke)
  local duty = redis.call("HGET", keys.meta, "duty")
  if duty then
    local holder, ends = cmsgpack.unpack(duty)
    if holder ~= token and ends > batch.real_now and leases.holds(holder) then
      return { {}, {}, {}, true, 0, 0 }, true
    end
  end
  -- If the caller's own lease has run out, Redis was probably away, and nobody could renew.
  local may_revoke = revoke and (leases.score(token) or 0) > batch.real_now
  local revoked, latest = {}, may_revoke and batch.real_now or leases.CRASHED
  for _, other in ipairs(redis.call("ZRANGE", keys.workers, "-inf", latest, "BYSCORE")) do
    if other ~= token and leases.holds(other) then
      leases.set(other, leases.CRASHED)
    end
    if not leases.holds(other) then
      revoked[#revoked + 1] = other
    end
  end
  local timers, relay = due_timers(), effects()
  if timers[1] or relay[1] or revoked[1] then
    redis.call("HSET", keys.meta, "duty", cmsgpack.pack(token, batch.real_now + DUTY_MS))
  elseif duty then
    redis.call("HDEL", keys.meta, "duty")
  end
  local next_lease = first_score(keys.workers, "(0")
  local lease_in_ms = next_lease > 0 and math.max(1, next_lease - batch.real_now) or 0
  return { timers, relay, revoked, false, first_score(keys.timers, "-inf"), lease_in_ms }, true
end
