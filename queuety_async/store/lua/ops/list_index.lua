-- The newest items of some buckets of lib/index, older than the item `before`.
--
-- `wanted` has whole buckets, and ids of definitions to take all the buckets of. The ones in use
-- are looked up here, so that a run which has just changed buckets is not missed.
--
-- Reply  at most `count` items, newest first
local function buckets_in_use(wanted)
  local buckets = {}
  for _, bucket in ipairs(redis.call("HKEYS", keys.counts)) do
    if wanted[bucket] or wanted[string.match(bucket, "^[^\n]*")] then
      buckets[#buckets + 1] = bucket
    end
  end
  return buckets
end

return function(wanted, before, count)
  local items = {}
  for _, bucket in ipairs(buckets_in_use(wanted)) do
    -- Once the page is full, only items newer than its last can change it.
    local oldest = items[count] and "(" .. bucket .. items[count] or "[" .. bucket
    local found = redis.call(
      "ZRANGE", keys.index, "(" .. bucket .. (before or ":"), oldest,
      "BYLEX", "REV", "LIMIT", 0, count
    )
    local merged, left, right = {}, 1, 1
    while #merged < count and (items[left] or found[right]) do
      local candidate = found[right] and string.sub(found[right], #bucket + 1)
      if candidate and (not items[left] or candidate > items[left]) then
        merged[#merged + 1], right = candidate, right + 1
      else
        merged[#merged + 1], left = items[left], left + 1
      end
    end
    items = merged
  end
  return items, true
end
