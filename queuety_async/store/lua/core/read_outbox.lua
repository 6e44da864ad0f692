-- Read a page of effects from `after` an entry, without those for the shards that are `skipped`.
--
-- Reply  {the `Relayed`s, the last entry that was looked at or ""}
local PAGE = 256

return function(after, skipped)
  local seen, page = {}, {}
  local taken = use("paging")(PAGE, function(done, count)
    local from, bodies = "(" .. (seen[done] and seen[done][1] or after), {}
    for position, entry in ipairs(redis.call("XRANGE", keys.outbox, from, "+", "COUNT", count)) do
      seen[done + position], bodies[position] = entry, entry[2][8]
    end
    return bodies
  end)
  for position = 1, #taken do
    local fields = seen[position][2]
    if not skipped[tonumber(fields[2])] then
      page[#page + 1] = wire.Relayed{
        entry = seen[position][1], shard = tonumber(fields[2]),
        kind = fields[4], target = fields[6], body = fields[8],
      }
    end
  end
  return { page, taken[1] and seen[#taken][1] or "" }, true
end
