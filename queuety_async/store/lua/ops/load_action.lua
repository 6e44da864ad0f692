-- Read what an attempt of an action needs. The state is empty if `stateless` says so, or by
-- default if it is large: the worker asks again if its handler takes it.
--
-- Reply  {"loaded", definition, state name, visit, attempts used, failures, last attempt that
--        streamed, state, event, payload, carrier, id of the last event, time of entry,
--        whether it is being cancelled}; {"paused"} if it must not start; or {"stale"}
local commits, documents, runs = use("commits"), use("documents"), use("runs")

return function(id, ticket, stateless, begun)
  local run = commits.open(id)
  if not run or run.ticket ~= ticket then
    return { "stale" }, true
  end
  local more = run.more
  -- An attempt that began before a cancellation runs again, so that it can be compensated.
  local stopping = more.aborting or (more.fan and more.fan.draining)
  local skipped = stopping and not (begun or more.began or runs.row(run).unskippable)
  if skipped or (more.paused and not more.fan) then
    return { "paused" }, true
  end
  local event, payload, carrier = cmsgpack.unpack(redis.call("HGET", run.key, "cause") or "")
  if stateless == nil then
    stateless = runs.is_large(run) and not runs.row(run).generated
  end
  return {
    "loaded", run.definition, run.state, run.visit,
    more.attempt or 0, more.failures or 0, more.streamed or 0,
    stateless and {} or documents.state(run), event or "", payload or {}, carrier or "",
    run.events, run.entered, more.aborting ~= nil,
  }, true
end
