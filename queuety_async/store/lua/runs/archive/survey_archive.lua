-- Say what the archive holds for this shard, and what is to be done.
--
-- Reply  an `ArchiveSurvey`
local batch = use("batch")

-- The share of `maxmemory` that is in use, or 0 if the server has none or does not say.
local function fullness()
  local info = redis.pcall("INFO", "memory")
  local function figure(name)
    return type(info) == "string" and tonumber(string.match(info, "\n" .. name .. ":(%d+)")) or 0
  end
  local limit = figure("maxmemory")
  return limit > 0 and (figure("used_memory") - figure("mem_not_counted_for_evict")) / limit or 0
end

return function(after_ms, grace_ms)
  local function older(key, age_ms)
    return redis.call("ZCOUNT", key, "-inf", batch.microseconds - age_ms * 1000)
  end
  local counted = redis.call("HMGET", keys.counts, "archived", "archived_bytes")
  return wire.ArchiveSurvey{
    identity = batch.archive or "", fullness = fullness(),
    runs = tonumber(counted[1]) or 0, bytes = tonumber(counted[2]) or 0,
    resting = older(keys.resting, 0), backlog = older(keys.resting, after_ms),
    waking = redis.call("ZCOUNT", keys.waking, "-inf", "+inf"), due_to_wake = older(keys.waking, 0),
    garbage = redis.call("ZCOUNT", keys.garbage, "-inf", "+inf"),
    collectable = older(keys.garbage, grace_ms),
  }, true
end
