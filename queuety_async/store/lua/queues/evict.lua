-- Hand on a page of the tasks that a revoked lease had claimed in one lane, ahead of others.
--
-- A crash counts against each task until it is a suspect, and from then on only while it is
-- being tried (try_suspect.lua). So the tasks that run beside a poisonous one survive it.
-- After a hang, each task carries what was found of it (give_up_lease.lua).
--
-- Reply  whether the lane is done
local claimed, lanes, leases, tasks = use("claimed"), use("lanes"), use("leases"), use("tasks")
local PAGE = 500

return function(token, lane)
  if leases.holds(token) then
    return true
  end
  claimed.flush()
  local key, crashed = lanes.key(lane), leases.score(token) == leases.CRASHED
  local held = claimed.list(lane, PAGE, token)
  local findings = cmsgpack.unpack(redis.call("HGET", keys.meta, "findings:" .. token) or "")
  for _, claim in ipairs(held) do
    local entry, on_trial = claim[1], claim[4] > 1
    local found = redis.call("XRANGE", key, entry, entry)[1]
    if found then
      local resumption = string.match(found[2][4] or "", "^%d+,%d,[%d-]+.*")
        or "0," .. math.min(string.sub(lane, 1, 1), 3) .. "," .. entry
      local lost, place, finding = string.match(resumption, "^(%d+)(,%d,[%d-]+)(.*)$")
      if findings and findings[found[2][2]] then
        finding = "," .. findings[found[2][2]]
      end
      if crashed and (on_trial or tonumber(lost) < LIMITS.crashes_until_suspect) then
        lost = lost + 1
      end
      tasks.push(lanes.front(lane), found[2][2], lost .. place .. finding)
    end
    claimed.finish(lane, entry)
  end
  claimed.flush()
  if #held < PAGE then
    redis.pcall("XGROUP", "DELCONSUMER", key, lanes.GROUP, token)
  end
  return #held < PAGE
end
