-- The runs that are worth archiving, by when they last changed, in microseconds.
--
-- A worker that takes one sets its score to a moment ahead: its claim (take_resting.lua). Any save
-- replaces that, which is how archive_run.lua knows that nothing about the run has changed.
local batch = use("batch")
local resting = {}
local LEAST_BYTES = 4096

-- Once true, this stays so. Until a run's first snapshot, its `weight` is all its history.
local function is_worthwhile(run)
  local more = run.more
  return run.weight > LEAST_BYTES or run.snapshot > 0
    or more.chunks or more.paged or more.artifacts or more.artifact_writes
end

local function is_at_rest(run)
  return run.status ~= "running" and not (run.more.blocked or run.deleted)
end

-- For a run that may have been resting since before there was an archive.
function resting.offer(run)
  if is_worthwhile(run) and is_at_rest(run) and not run.stub then
    redis.call("ZADD", keys.resting, "NX", run.updated * 1000, run.id)
  end
end

-- Only the head of a stub may change.
local function follow_stub(run)
  local stubs = use("stubs")
  if next(run.writes) or run.side_writes or run.effects or stubs.has_held(run) then
    stubs.refuse(run)
  elseif run.deleted then
    stubs.count(run, run.stub, -1)
    redis.call("ZREM", keys.waking, run.id)
  end
end

-- Follow a run that is about to be written, in a namespace that has an archive.
function resting.follow(run)
  if run.stub then
    follow_stub(run)
  elseif is_worthwhile(run) then
    if is_at_rest(run) then
      redis.call("ZADD", keys.resting, batch.microseconds, run.id)
    else
      redis.call("ZREM", keys.resting, run.id)
    end
  end
end

return resting
