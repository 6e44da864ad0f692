-- Claim at most `most` members of `waking` or of `garbage` that have been there for `age_ms`. They
-- stay, and are due again after `claim_ms`.
--
-- Reply  the members
return function(which, age_ms, claim_ms, most)
  local key = which == "waking" and keys.waking or keys.garbage
  local latest = use("batch").microseconds - age_ms * 1000
  local members = redis.call("ZRANGE", key, "-inf", latest, "BYSCORE", "LIMIT", 0, most)
  for _, member in ipairs(members) do
    redis.call("ZADD", key, latest + claim_ms * 1000, member)
  end
  return members, not members[1]
end
