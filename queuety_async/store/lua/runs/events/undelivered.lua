-- Events that were accepted, or sent as effects, and that nothing took. Operators list them.
--
-- An id starts with the run's id. For a run that exists, the rest counts from 1, so that
-- deleting the run finds them all.
local index = use("index")
local undelivered = {}
local BUCKET, STAMP_LENGTH = "undelivered\n", 16

function undelivered.add(id, run_id, envelope, reason, detail, state)
  local stamp = use("stamps").next()
  local record = cmsgpack.pack(wire.Undelivered{
    id = id, stamp = stamp, run_id = run_id, event = envelope.event, payload = envelope.payload,
    reason = reason, detail = detail, state = state or "",
  })
  redis.call("HSET", keys.undelivered, id, stamp .. record)
  index.add(BUCKET, stamp .. id)
end

-- The packed record, or false.
function undelivered.read(id)
  local stored = redis.call("HGET", keys.undelivered, id)
  return stored and string.sub(stored, STAMP_LENGTH + 1)
end

function undelivered.remove(id)
  local stored = redis.call("HGET", keys.undelivered, id)
  if stored then
    redis.call("HDEL", keys.undelivered, id)
    index.remove(BUCKET, string.sub(stored, 1, STAMP_LENGTH) .. id)
    if use("belongings").is_event(id) then
      use("belongings").remove(id)
    end
  end
  return stored ~= false
end

return undelivered
