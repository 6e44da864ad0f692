-- Publish what changed, at most once a batch for each listener. Hints may be lost: listeners
-- also read again on reconnecting and at a slow interval.
local batch = use("batch")
local hints = {}
local work, clients

local function for_workers()
  work = work or { lanes = {}, revoked = {} }
  return work
end

function hints.ready(lane)
  table.insert(for_workers().lanes, lane)
end

function hints.revoked(ref)
  table.insert(for_workers().revoked, ref)
end

-- There is upkeep to do at the given time.
function hints.upkeep(due)
  local hint = for_workers()
  hint.upkeep_in_ms = math.min(hint.upkeep_in_ms or math.huge, math.max(0, due - batch.now))
end

function hints.client(client, change)
  clients = clients or {}
  clients[client] = clients[client] or {}
  table.insert(clients[client], change)
end

function hints.flush()
  if work then
    redis.call("SPUBLISH", batch.prefix .. NAMES.work, cmsgpack.pack(work))
  end
  for client, changes in pairs(clients or {}) do
    redis.call("SPUBLISH", batch.prefix .. NAMES.client .. client, cmsgpack.pack(changes))
  end
end

return hints
