-- What a worker needs in order to begin an attempt of an action.
--
-- The commit that enqueues an action leaves its brief under the task's ref, and the claim takes
-- it along, which saves the worker a call. `runs.save` withdraws the brief if the run is saved
-- before then. A task that has none is loaded by ops/load_action.
local documents, runs = use("documents"), use("runs")
local briefs = {}
-- These bound the memory that a backlog's briefs take, and the size of a claim.
local MOST_BRIEFS, MOST_BYTES = 10000, 8192
local room

-- What Python's `Loaded` decodes. The state is left out if `with_state` is false, or if that is
-- nil and it is large: the worker asks again for what it needs.
function briefs.read(run, with_state)
  local more = run.more
  local event, payload, carrier = cmsgpack.unpack(redis.call("HGET", run.key, "cause") or "")
  if with_state == nil then
    with_state = not runs.is_large(run)
  end
  return {
    "loaded", run.definition, run.state, run.visit,
    more.attempt or 0, more.failures or 0, more.streamed or 0,
    with_state and documents.state(run) or {}, event or "", payload or {}, carrier or "",
    run.events, run.entered, more.aborting ~= nil,
  }
end

-- For a run that has just been saved. Loading may skip the action of one that is being cancelled,
-- and fires an overdue timer first, so those get no brief.
function briefs.leave(run, ref)
  room = room or MOST_BRIEFS - redis.call("HLEN", keys.briefs)
  if room > 0 and not (run.saved_due or run.more.aborting) then
    local brief = cmsgpack.pack(briefs.read(run))
    if #brief <= MOST_BYTES then
      room = room - redis.call("HSET", keys.briefs, ref, brief)
    end
  end
end

return briefs
