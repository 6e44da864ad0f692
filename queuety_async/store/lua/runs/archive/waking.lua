-- Timers and effects that need an archived run wait with it, so that those behind them go on. A
-- worker brings the run back (restore_run.lua).
--
-- Held effects are in the run's hash as "held:number", and "held" is the first and last number.
local batch, parts = use("batch"), use("parts")
local waking = {}
local NOT_ON_RUNS = { start = true, enqueue = true, wake = true, pass_over = true }

local function want(id)
  if redis.call("ZADD", keys.waking, "NX", batch.microseconds, id) == 1 then
    use("hints").waking()
  end
end

-- Returns whether the effect is held.
function waking.hold(kind, target, body)
  local key = parts.key(target, 1)
  local found = not NOT_ON_RUNS[kind] and redis.call("HMGET", key, "stub", "held") or {}
  if not (found[1] or found[2]) then
    return false
  end
  local first, last = cmsgpack.unpack(found[2] or cmsgpack.pack(1, 0))
  local effect = cmsgpack.pack(kind, body)
  redis.call("HSET", key, "held", cmsgpack.pack(first, last + 1), "held:" .. last + 1, effect)
  want(target)
  return true
end

-- Call `apply` with the oldest held effects. Returns whether there are more.
function waking.release(id, most, apply)
  local key = parts.key(id, 1)
  local first, last = cmsgpack.unpack(redis.call("HGET", key, "held") or cmsgpack.pack(1, 0))
  local final = math.min(last, first + most - 1)
  redis.call("HDEL", key, "held")
  for number = first, final do
    local kind, body = cmsgpack.unpack(redis.call("HGET", key, "held:" .. number))
    redis.call("HDEL", key, "held:" .. number)
    apply(kind, id, body)
  end
  if final < last then
    redis.call("HSET", key, "held", cmsgpack.pack(final + 1, last))
  end
  return final < last
end

-- For an archived run whose timer was just taken. Returns whether that has to wait; `keep_for` can
-- delete the stub as it is.
function waking.hold_timer(run)
  local waits = (run.more.expires or math.huge) > batch.now or use("stubs").has_held(run)
  if waits then
    want(run.id)
  end
  return waits
end

return waking
