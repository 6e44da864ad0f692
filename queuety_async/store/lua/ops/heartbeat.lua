-- Take a lease (`first`), renew it, or give it up (no `lease_ms`). `about` is Python's JSON.
--
-- Reply  the lanes that have work, or nil if the lease is lost
local batch, leases = use("batch"), use("leases")

return function(token, lease_ms, first, about)
  if not (first or leases.holds(token)) then
    return nil, true
  elseif not lease_ms then
    leases.set(token, leases.LEFT)
    use("hints").upkeep(batch.now)
    return {}
  end
  leases.set(token, batch.real_now + lease_ms)
  redis.call("HSET", keys.worker_notes, token, about)
  if first then
    use("hints").upkeep(batch.now + lease_ms)
  end
  return redis.call("SMEMBERS", keys.ready)
end
