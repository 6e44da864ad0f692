-- Claim at most `most` runs to archive, the longest resting first. Each one's object is to be
-- named by the claim, and is garbage until archive_run.lua says otherwise.
--
-- Reply  {the claim, ids}
local batch, many = use("batch"), use("many")
local CLAIM_MICROSECONDS = 60e6

return function(rested_ms, most)
  local latest = batch.microseconds - rested_ms * 1000
  local claim = batch.microseconds + CLAIM_MICROSECONDS
  local ids = redis.call("ZRANGE", keys.resting, "-inf", latest, "BYSCORE", "LIMIT", 0, most)
  local claims, objects, name = {}, {}, string.format("%d", claim)
  for position, id in ipairs(ids) do
    claims[2 * position - 1], claims[2 * position] = name, id
    objects[2 * position - 1], objects[2 * position] = name, id .. "/" .. name
  end
  many.write("ZADD", keys.resting, claims)
  many.write("ZADD", keys.garbage, objects)
  return { name, ids }, not ids[1]
end
