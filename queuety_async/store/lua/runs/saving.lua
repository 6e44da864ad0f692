-- Load a run in order to change it, and save it with its index entries, timer and watchers.
--
-- An operation changes the loaded table, and nothing reaches Redis before `saving.save`; so a run
-- that is not saved is a change that never happened.
local batch, runs = use("batch"), use("runs")
local saving = {}

-- Where index.lua keeps the run.
local function bucket(run)
  return run.definition .. "\n" .. run.state_name .. "\n" .. runs.shown_status(run) .. "\n"
end

-- When the run next needs a worker's attention, if ever.
local function due_of(run)
  local more = run.more
  local due = more.deadline
  if runs.has_ended(run) then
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
    run.saved_due = due_of(run)
    run.saved_chart = run.more.leaves and use("chart_saving").note(run, runs.shown_status(run))
  end
end

local function begin_changes(run)
  run.writes, run.notes = {}, {}
  return run
end

function saving.create(id, definition, state)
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

function saving.load(id)
  local run = runs.read(id)
  if run then
    mark_saved(run, bucket(run))
    return begin_changes(run)
  end
end

function saving.unindex(run)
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
  local due = due_of(run)
  if due and due ~= run.saved_due then
    use("timers").set("run\n" .. run.id, due)
  elseif run.saved_due and not due then
    use("timers").cancel("run\n" .. run.id)
  end
end

function saving.save(run)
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
  local answered = watched and use("watchers").take_answered(run)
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
    use("watchers").tell(run, answered)
    run.passed = nil
  end
  if effects then
    for position = 1, #effects do
      effects[position]()
    end
  end
end

return saving
