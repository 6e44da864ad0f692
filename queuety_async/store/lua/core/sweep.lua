-- Remove what is no longer used: these lanes if they are empty, and a page of the remembered
-- results of senders that have been silent for `silent_ms`.
--
-- Reply  the cursor of the next page, or "0"
local batch, lanes = use("batch"), use("lanes")

return function(lane_names, cursor, silent_ms)
  use("claimed").flush()
  for _, lane in ipairs(lane_names) do
    if redis.call("XLEN", lanes.key(lane)) == 0 then
      redis.call("DEL", lanes.key(lane))
      redis.call("SREM", keys.lanes, lane)
      lanes.mark_empty(lane)
    end
  end
  local page = redis.call("HSCAN", keys.meta, cursor, "MATCH", "sender:*", "COUNT", 200)
  for position = 1, #page[2], 2 do
    local _, _, seen = cmsgpack.unpack_limit(page[2][position + 1], 2)
    if seen + silent_ms < batch.real_now then
      redis.call("HDEL", keys.meta, page[2][position])
    end
  end
  return page[1], true
end
