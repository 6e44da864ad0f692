-- A run as a table: read one, and ask about it. saving.lua loads one that is to be changed.
--
-- The hash has "origin" (definition and stamp), "head" (Python's `Head`), "key",
-- "cause", "watchers", "edits", and the state (data.lua). `more` is in `store/run_fields.py`. What
-- grows with age or is seldom read is in the side hash. An archived run is a stub (stubs.lua).
local batch = use("batch")
local runs = {}
local DEFINITION_ID_LENGTH = 16
local NOTHING = {}
local ENDED = { completed = true, failed = true, cancelled = true }

function runs.has_ended(run)
  return ENDED[run.status]
end

function runs.shown_status(run)
  return run.more.paused and not ENDED[run.status] and "paused" or run.status
end

-- The row of the run's state, or of an action's.
function runs.row(run, action)
  if action and action ~= run then
    return use("rows").find(run.definition, action.state_name)
  end
  local row = run.row
  if not row then
    row = use("rows").find(run.definition, run.state_name)
    run.row = row or error("the definition " .. run.definition .. " is no longer stored", 0)
  end
  return row
end

-- Whether a state of this name is active.
function runs.is_in(run, name)
  return run.state_name == name or run.more.leaves ~= nil and use("configuration").has(run, name)
end

-- An action is {state_name, visit, fencing_token, more}. A flat run stands for its own.
function runs.actions(run)
  return run.more.actions or { run }
end

-- The action that this fencing token is for, if it is still wanted.
function runs.action(run, fencing_token)
  if run.fencing_token == fencing_token then
    return run
  end
  for _, action in ipairs(run.more.actions or NOTHING) do
    if action.fencing_token == fencing_token then
      return action
    end
  end
end

-- A chart's actions but this one, or nil if there are none.
function runs.other_actions(run, excepted)
  local others = {}
  for _, action in ipairs(run.more.actions) do
    others[#others + 1] = action ~= excepted and action or nil
  end
  return others[1] and others
end

-- The field of the hash that says what led to an action.
function runs.cause_field(run, action)
  return action == run and "cause" or "cause:" .. action.visit
end

-- The ref of the task that has this fencing token; by default, the run's present one (tasks.lua).
function runs.ref(run, fencing_token)
  local form = runs.row(run).generated and "%s/w%d" or "%s/%d"
  return string.format(form, run.id, fencing_token or run.fencing_token)
end

-- Whether it failed in an action, and so can be retried.
function runs.is_retryable(run)
  return run.status == "failed" and not runs.row(run).terminal
end

-- Whether reading the state is worth avoiding (see timeline.lua).
function runs.is_large(run)
  return run.more.snapshot_gap ~= nil
end

function runs.pin(run, definition)
  run.definition, run.writes.origin = definition, definition .. run.stamp
end

-- A run that is only to be looked at.
function runs.read(id)
  local key = batch.prefix .. NAMES.run .. id
  local fields = redis.call("HMGET", key, "head", "origin", "watchers", "stub")
  if not fields[1] then
    return nil
  end
  local run = wire.Head.unpack(fields[1], {
    id = id, key = key, watchers = fields[3], writes = NOTHING,
    definition = string.sub(fields[2], 1, DEFINITION_ID_LENGTH),
    stamp = string.sub(fields[2], DEFINITION_ID_LENGTH + 1),
  })
  run.entered = run.updated - run.entered_ago
  if fields[4] then
    use("stubs").guard(run, fields[4], runs)
  end
  return run
end

function runs.unlink(id)
  local prefix = batch.prefix
  redis.call(
    "UNLINK", prefix .. NAMES.run .. id, prefix .. NAMES.side .. id,
    prefix .. NAMES.timeline .. id, prefix .. NAMES.chunks .. id
  )
end

function runs.side_key(run)
  return batch.prefix .. NAMES.side .. run.id
end

function runs.side_get(run, field)
  local value = run.side_writes and run.side_writes[field]
  if value == nil and not run.new then
    value = redis.call("HGET", runs.side_key(run), field)
  end
  return value
end

-- False deletes the field.
function runs.side_set(run, field, value)
  run.side_writes = run.side_writes or {}
  run.side_writes[field] = value
end

-- Do something outside the run's own keys, if and when the run is saved.
function runs.on_save(run, effect)
  run.effects = run.effects or {}
  run.effects[#run.effects + 1] = effect
end

-- The states of a chart whose actions are due or going.
function runs.acting(run)
  local names = {}
  for position, action in ipairs(run.more.actions or NOTHING) do
    names[position] = action.state_name
  end
  return names
end

local function chart_view(run)
  local visits, times = use("configuration").entries_so_far(run)
  return wire.ChartView{ visits = visits, entered_ms = times, acting = runs.acting(run) }
end

-- `state` is from documents.lua.
function runs.view(run, state)
  local more = run.more
  return wire.RunView{
    id = run.id, definition = run.definition, state_name = run.state_name,
    status = runs.shown_status(run), visit = run.visit, rev = run.rev, events = run.events,
    stamp = run.stamp, updated_ms = run.updated or batch.now, entered_ms = run.entered,
    action_pending = run.status == "running", parts = state or NOTHING,
    key = more.keyed and (run.writes.key or redis.call("HGET", run.key, "key")) or "",
    error = more.error or "", parent = more.parent or "",
    cancelling = more.aborting ~= nil, has_artifacts = more.artifacts ~= nil,
    chart = more.leaves and chart_view(run),
  }
end

return runs
