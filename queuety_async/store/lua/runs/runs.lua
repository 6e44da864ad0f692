-- Load and save a run. An operation changes the loaded table, and nothing reaches Redis before
-- `runs.save`; so a run that is not saved is a change that never happened.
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
  local row = run.row or use("rows").find(run.definition, run.state_name)
  run.row = row or error("the definition " .. run.definition .. " is no longer stored", 0)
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

-- Where index.lua keeps the run.
local function bucket(run)
  return run.definition .. "\n" .. run.state_name .. "\n" .. runs.shown_status(run) .. "\n"
end

-- When the run next needs a worker's attention, if ever.
function runs.due(run)
  local more = run.more
  local due = more.deadline
  if ENDED[run.status] then
    due = more.expires
  elseif more.timers and not (more.paused or more.blocked) then
    due = math.min(more.timers[1].due, due or math.huge)
  end
  return more.prune_at and math.min(more.prune_at, due or math.huge) or due
end

local function mark_saved(run, saved_bucket)
  run.saved_bucket, run.saved_events = saved_bucket, run.events
  run.saved_rev, run.saved_fencing_token = run.rev, run.fencing_token
  if run.saved_due or next(run.more) then
    run.saved_due = runs.due(run)
    run.saved_chart = run.more.leaves and use("chart_saving").note(run, runs.shown_status(run))
  end
end

local function begin_changes(run)
  run.writes, run.notes = {}, {}
  return run
end

function runs.pin(run, definition)
  run.definition, run.writes.origin = definition, definition .. run.stamp
end

function runs.create(id, definition, state)
  local run = begin_changes({
    id = id, key = batch.prefix .. NAMES.run .. id, new = true,
    stamp = use("stamps").next(),
    state_name = state, status = "running", visit = 1, rev = 0, fencing_token = 0,
    events = 0, saved_events = 0, records = 0, snapshot = 0, weight = 0,
    entered = batch.now, waited = "", more = {},
  })
  runs.pin(run, definition)
  return run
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

function runs.load(id)
  local run = runs.read(id)
  if run then
    mark_saved(run, bucket(run))
    return begin_changes(run)
  end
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

function runs.unindex(run)
  if runs.row(run).index_by then
    use("key_index").forget(run)
  end
  if run.saved_chart then
    use("chart_saving").follow(run, run.saved_chart)
  end
  use("index").remove(run.saved_bucket, run.stamp .. run.id)
end

local function reindex(run, now_in)
  local index, item = use("index"), run.stamp .. run.id
  if not run.new then
    index.remove(run.saved_bucket, item)
  end
  index.add(now_in, item)
end

local function reschedule(run)
  local due = runs.due(run)
  if due and due ~= run.saved_due then
    use("timers").set("run\n" .. run.id, due)
  elseif run.saved_due and not due then
    use("timers").cancel("run\n" .. run.id)
  end
end

function runs.save(run)
  local many, writes = use("many"), run.writes
  if run.rev ~= run.saved_rev then
    run.updated = batch.now
  end
  if #run.notes > 0 then
    use("timeline").commit(run)
    local history_ms = runs.row(run).history_ms
    if history_ms and not run.more.prune_at then
      run.more.prune_at = batch.now + history_ms
    end
  end
  if batch.archive then
    use("resting").follow(run)
  end
  if run.more.snapshot_gap or run.more.edition then
    use("editions").follow(run, runs.is_large(run))
  end
  local watched = run.watchers and run.watchers ~= ""
  local answered = watched and use("watchers").take_answered(run, runs)
  run.entered_ago = run.updated - run.entered
  writes.head = cmsgpack.pack(wire.Head[run])
  local now_in = bucket(run)
  -- Whatever writes to the state has read the row. A new origin may end the indexing.
  local row = run.row or now_in ~= run.saved_bucket and runs.row(run)
  if row and (row.index_by or writes.origin and not run.new) then
    use("key_index").follow(run, row.index_by, now_in)
  end
  many.apply(run.key, writes)
  if run.side_writes then
    many.apply(runs.side_key(run), run.side_writes)
  end
  -- An attempt's own claim has taken the action input already.
  if not (run.new or run.saved_fencing_token == 0 or run.attempted) then
    redis.call("HDEL", keys.briefs, runs.ref(run, run.saved_fencing_token))
  end
  if now_in ~= run.saved_bucket then
    reindex(run, now_in)
  end
  if run.saved_due or next(run.more) then
    reschedule(run)
  end
  local effects, is_new = run.effects, run.new
  run.writes = {}
  -- Assigning nil to what is absent would grow the table.
  if effects or run.new or run.side_writes then
    run.effects, run.new, run.side_writes = nil, nil, nil
  end
  local was_chart = not is_new and run.saved_chart
  mark_saved(run, now_in)
  if was_chart or run.more.leaves then
    use("chart_saving").follow(run, was_chart, run.more.leaves and run.saved_chart)
  end
  if answered then
    use("watchers").tell(run, runs, answered)
    run.passed = nil
  end
  if effects then
    for position = 1, #effects do
      effects[position]()
    end
  end
end

return runs
