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

-- An archived run is wanted back.
function hints.waking()
  for_workers().waking = true
end

function hints.client(client, change)
  clients = clients or {}
  clients[client] = clients[client] or {}
  table.insert(clients[client], change)
end

-- The batch's writes are made by now, so a hint that cannot be sent must not fail it.
local function publish(channel, hint)
  local message = cmsgpack.pack(hint)
  if type(redis.pcall("SPUBLISH", channel, message)) == "table" then
    redis.pcall("PUBLISH", channel, message)
  end
end

function hints.flush()
  if work then
    publish(batch.prefix .. NAMES.work, work)
  end
  for client, changes in pairs(clients or {}) do
    publish(batch.prefix .. NAMES.client .. client, changes)
  end
end

return hints
