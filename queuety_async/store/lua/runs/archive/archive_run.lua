-- Replace a run by its stub, now that its object is stored. `version` is that of the export. With
-- none, the claim is given up, and the object has had `aged_ms` of its grace.
--
-- Reply  whether it is archived. If it has changed, the object may be collected at once.
local runs, stubs = use("runs"), use("stubs")

return function(id, claim, version, digest, bytes, aged_ms)
  local run, object = runs.read(id), id .. "/" .. claim
  local function stands(key, member)
    return tonumber(redis.call("ZSCORE", key, member)) == tonumber(claim)
  end
  local is_claimed = stands(keys.resting, id)
  if is_claimed then
    redis.call("ZREM", keys.resting, id)
  end
  -- A failover may have undone a save that the export saw.
  local is_same = run and version == redis.sha1hex(redis.call("HGET", run.key, "head"))
  if not (is_claimed and is_same and stands(keys.garbage, object)) then
    if run then
      use("resting").offer(run)
    end
    local since = version and 0 or use("batch").microseconds - aged_ms * 1000
    redis.call("ZADD", keys.garbage, since, object)
    return false
  end
  stubs.note_indexed(run, runs)
  local kept = stubs.fields(run)
  local stub = { name = claim, digest = digest, bytes = bytes, restored = 0 }
  runs.unlink(id)
  use("parts").write(id, 1, kept)
  stubs.write(run, stub)
  stubs.count(run, stub, 1)
  redis.call("ZREM", keys.garbage, object)
  return true
end
