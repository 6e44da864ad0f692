-- Read on in one of the shard's sorted sets, after a `score` and `member` that may be gone by now.
--
-- Reply  {{score, member} for those of the next `count` that start with `prefix`, the last one that
--        was looked at or nil at the end}. It looks at fewer if they are large.
local MOST_MEMBERS = 2 ^ 32

-- As Redis orders members. Lua's `>` goes by the server's locale.
local function sorts_after(a, b)
  local place = 1
  while place <= #a and string.byte(a, place) == string.byte(b, place) do
    place = place + 1
  end
  return (string.byte(a, place) or -1) > (string.byte(b, place) or -1)
end

-- Any number of members can share a score, so a range of scores would not find the place.
local function rank_after(key, score, member)
  local low, high = 0, MOST_MEMBERS
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = redis.call("ZRANGE", key, middle, middle, "WITHSCORES")
    local its_score = tonumber(found[2]) or math.huge
    if its_score > score or its_score == score and sorts_after(found[1], member) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

return function(key, prefix, count, score, member)
  local first = score and rank_after(key, score, member) or 0
  local members, bytes = use("paging")(count, function(done, more)
    return redis.call("ZRANGE", key, first + done, first + done + more - 1)
  end)
  local function scored(each)
    return { tonumber(redis.call("ZSCORE", key, each)), each }
  end
  local found = {}
  for _, each in ipairs(members) do
    found[#found + 1] = string.sub(each, 1, #prefix) == prefix and scored(each) or nil
  end
  local may_go_on = #members == count or bytes > LIMITS.reply_bytes
  return { found, may_go_on and scored(members[#members]) or nil }, true
end
