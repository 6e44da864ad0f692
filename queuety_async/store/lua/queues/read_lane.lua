-- Describe a lane, with the refs of up to `count` of its waiting and of its claimed tasks.
-- With `start`, those are read from that entry on, and the age is not the oldest one's.
--
-- Reply  `LaneFigures`, in which the age is -1 if nothing waits
local batch, lanes = use("batch"), use("lanes")

local function refs_of(entries)
  local refs, ids = {}, {}
  for position, entry in ipairs(entries) do
    refs[position], ids[position] = entry[2][2], entry[1]
  end
  return refs, ids
end

return function(lane, count, start)
  use("claimed").flush()
  local key = lanes.key(lane)
  local summary = redis.pcall("XPENDING", key, lanes.GROUP)
  local claimed, last_claimed = summary[1] or 0, summary[3]
  -- Finished entries are deleted, so the claimed ones are the first and the rest are waiting.
  local from = start or last_claimed and "(" .. last_claimed or "-"
  local waiting = redis.call("XRANGE", key, from, "+", "COUNT", math.max(1, count))
  local running = last_claimed and count > 0
    and redis.call("XRANGE", key, start or "-", last_claimed, "COUNT", count)
  local age = waiting[1] and math.max(0, batch.real_now - string.match(waiting[1][1], "^%d+")) or -1
  local length = redis.call("XLEN", key)
  local waiting_refs, waiting_entries = refs_of(waiting)
  local claimed_refs, claimed_entries = refs_of(running or {})
  return wire.LaneFigures{
    waiting = length - claimed, claimed = claimed, oldest_age_ms = age,
    waiting_refs = waiting_refs, claimed_refs = claimed_refs,
    waiting_entries = waiting_entries, claimed_entries = claimed_entries,
  }, true
end
