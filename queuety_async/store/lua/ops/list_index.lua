-- The newest items of some buckets of lib/index, older than the item `before`.
--
-- Reply  at most `count` items, newest first
return function(buckets, before, count)
  local items = {}
  for _, bucket in ipairs(buckets) do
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
