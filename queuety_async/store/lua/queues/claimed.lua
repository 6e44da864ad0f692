-- The entries of lanes that workers have claimed.
local lanes, many = use("lanes"), use("many")
local claimed = {}
local TRIMMED_FROM = 8
local acknowledged = {}

-- Acknowledge and delete an entry.
function claimed.finish(lane, entry)
  local entries = acknowledged[lane]
  if entries then
    entries[#entries + 1] = entry
  else
    acknowledged[lane] = { entry }
  end
end

-- All that precedes the oldest claimed entry is finished, and trimming it is far cheaper than
-- deleting each entry. With none claimed, so is all up to one that `was_claimed`.
-- Returns how many went.
local function trim(key, was_claimed)
  local oldest = redis.pcall("XPENDING", key, lanes.GROUP, "-", "+", "1")[1]
  if oldest then
    return redis.call("XTRIM", key, "MINID", oldest[1])
  elseif was_claimed then
    return redis.call("XTRIM", key, "MINID", was_claimed) + redis.call("XDEL", key, was_claimed)
  end
  return 0
end

function claimed.flush()
  for lane, entries in pairs(acknowledged) do
    local key = lanes.key(lane)
    local all_claimed = many.write("XACK", key, entries, lanes.GROUP) == #entries
    if #entries < TRIMMED_FROM or trim(key, all_claimed and entries[#entries]) < #entries then
      many.write("XDEL", key, entries)
    end
  end
  acknowledged = {}
end

-- Claimed entries as {entry, consumer, idle, deliveries}. A lane never read has no group.
function claimed.list(lane, count, ...)
  local found = redis.pcall("XPENDING", lanes.key(lane), lanes.GROUP, "-", "+", count, ...)
  return found.err and {} or found
end

return claimed
