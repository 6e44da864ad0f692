-- Say what the archive holds for this shard, what is to be done, and how full the server is.
--
-- Reply  an `ArchiveSurvey`
local batch = use("batch")

return function(after_ms, grace_ms)
  local info = redis.pcall("INFO", "memory")
  local function memory(name)
    return type(info) == "string" and tonumber(string.match(info, "\n" .. name .. ":(%d+)")) or 0
  end
  local function count(key, age_ms)
    local latest = age_ms and batch.microseconds - age_ms * 1000 or "+inf"
    return batch.archive and redis.call("ZCOUNT", key, "-inf", latest) or 0
  end
  local counted = redis.call("HMGET", keys.counts, "archive\nruns", "archive\nbytes")
  return wire.ArchiveSurvey{
    identity = batch.archive or "",
    used = memory("used_memory") - memory("mem_not_counted_for_evict"),
    maxmemory = memory("maxmemory"), system_memory = memory("total_system_memory"),
    runs = tonumber(counted[1]) or 0, bytes = tonumber(counted[2]) or 0,
    resting = count(keys.resting, 0), backlog = count(keys.resting, after_ms),
    waking = count(keys.waking), due_to_wake = count(keys.waking, 0),
    garbage = count(keys.garbage), collectable = count(keys.garbage, grace_ms),
  }, true
end
