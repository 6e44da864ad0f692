-- Keep a run's state within its limit.
--
-- Only a large state is looked at, and it is measured only once `run.more.room` has been written
-- since the last time. So a commit costs the same however large the state is.
local documents = use("documents")

local function measure(run)
  local by_key, total, sizes = {}, 0, {}
  local stored = redis.call("HGETALL", run.key)
  for position = 1, #stored, 2 do
    sizes[stored[position]] = #stored[position + 1]
  end
  for field, value in pairs(run.writes) do
    sizes[field] = value and #value or 0
  end
  for field, size in pairs(sizes) do
    local key = string.match(field, '^%d*(".*)')
    if key then
      by_key[key], total = (by_key[key] or 0) + size, total + size
    end
  end
  return total, by_key
end

-- Why the state cannot take these {assign, extend, remove}, if it cannot. It can always shrink.
return function(run, changes)
  local assign = changes[1]
  local added = documents.bytes(assign) + documents.bytes(changes[2])
  local room = (run.more.room or 0) - added
  if room < 0 then
    local total, by_key = measure(run)
    for position = 1, #assign, 2 do
      added = added - (by_key[assign[position]] or 0)
    end
    for _, key in ipairs(changes[3]) do
      added = added - (by_key[key] or 0)
    end
    room = LIMITS.state_bytes - total - added
  end
  if room < 0 and added > 0 then
    return "the state would pass its limit of " .. LIMITS.state_bytes / 2 ^ 20 .. " MiB"
  end
  run.more.room = room
end
