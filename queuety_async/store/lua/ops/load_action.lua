-- Read what an attempt of an action needs. The state is left out if `with_state` is false, or
-- if that is nil and it is large: the worker asks again for what it needs.
--
-- Reply  {"loaded", definition, state name, visit, attempts used, failures, last attempt that
--        streamed, state, event, payload, carrier, id of the last event, time of entry,
--        whether it is being cancelled}; {"held"} if it must not start; or {"stale"}
local commits, documents, runs = use("commits"), use("documents"), use("runs")

return function(id, permit, with_state, begun)
  local run = commits.open(id)
  if not run or run.permit ~= permit then
    return { "stale" }, true
  end
  local more = run.more
  -- An attempt that began before a cancellation runs again, so that it can be compensated.
  local stopping = more.aborting or (more.fan and more.fan.draining)
  local skipped = stopping and not (begun or more.began or runs.row(run).unskippable)
  if skipped or (more.paused and not more.fan) then
    return { "held" }, true
  end
  local event, payload, carrier = cmsgpack.unpack(redis.call("HGET", run.key, "cause") or "")
  if with_state == nil then
    with_state = not runs.is_large(run)
  end
  return {
    "loaded", run.definition, run.state, run.visit,
    more.attempt or 0, more.failures or 0, more.streamed or 0,
    with_state and documents.state(run) or {}, event or "", payload or {}, carrier or "",
    run.events, run.entered, more.aborting ~= nil,
  }, true
end
