-- What a worker needs in order to begin an attempt of an action.
--
-- The commit that enqueues an action leaves its action input under the task's ref, and the claim
-- takes it along, which saves the worker a call. saving.lua withdraws the action input if the run
-- is saved before then. A task that has none is loaded by load_action.lua.
local documents, runs = use("documents"), use("runs")
local action_inputs = {}
-- These bound the memory that a backlog's action inputs take, and the size of a claim.
local MOST_INPUTS, MOST_BYTES = 10000, 8192
local room

-- What Python's `ActionInput` decodes. The state is left out if `with_state` is false, or if that
-- is nil and it is large: the worker asks again for what it needs.
function action_inputs.read(run, action, with_state)
  local more = action.more
  local cause = redis.call("HGET", run.key, runs.cause_field(run, action)) or ""
  local event, payload, carrier, remains = cmsgpack.unpack(cause)
  if with_state == nil then
    with_state = not runs.is_large(run)
  end
  local entered = action == run and run.entered
    or select(2, use("configuration").entry(run, action.state_name))
  return wire.ActionInput{
    definition = run.definition, state_name = action.state_name, visit = action.visit,
    attempts = more.attempt or 0, failures = more.failures or 0, streamed = more.streamed or 0,
    parts = with_state and documents.state(run) or {},
    event = event or "", payload = documents.whole_payload(run, payload or {}),
    carrier = carrier or "",
    events = run.events, entered_ms = entered, cancelling = more.aborting ~= nil,
    rev = run.rev, scope = more.scope or 0, remains = remains,
  }
end

-- For a run that has just been saved. Loading may skip the action of one that is being cancelled,
-- and fires an overdue timer first, so those get no action input.
function action_inputs.leave(run, action, ref)
  room = room or MOST_INPUTS - redis.call("HLEN", keys.briefs)
  if room > 0 and not (run.saved_due or run.more.aborting) then
    local action_input = cmsgpack.pack(action_inputs.read(run, action))
    if #action_input <= MOST_BYTES then
      room = room - redis.call("HSET", keys.briefs, ref, action_input)
    end
  end
end

return action_inputs
