-- Cancel, pause, resume, retry or delete a run; with `visit`, only if it is at that one. With
-- `ended_before`, delete only a run that ended for good before that time.
--
-- Reply  {whether its status and visit allowed that, view}, or nil for an unknown id
local lifecycle, runs = use("lifecycle"), use("runs")
local commits, timeline = use("commits"), use("timeline")
local ALLOWED = {
  live = { cancel = true, pause = true, delete = true },
  paused = { cancel = true, resume = true, delete = true },
  cancelling = { cancel = true, delete = true },
  retryable = { cancel = true, retry = true, delete = true },
  -- A workflow that failed, and has compensations which a cancel runs.
  owing = { cancel = true, delete = true, purge = true },
  ended = { delete = true, purge = true },
}
local controls = { cancel = use("aborts").cancel, retry = use("retrying") }

local function phase(run)
  if not runs.has_ended(run) then
    return run.more.paused and "paused" or run.more.aborting and "cancelling" or "live"
  end
  return runs.is_retryable(run) and "retryable" or runs.row(run).on_cancel and "owing" or "ended"
end

function controls.pause(run)
  run.more.paused = true
  timeline.note(run, { "status", "paused" })
end

function controls.resume(run)
  run.more.paused = nil
  timeline.note(run, { "status", "resumed" })
  if run.status == "running" and not run.more.unsettled then
    lifecycle.start_actions(run)
  end
end

return function(id, control, visit, ended_before)
  local run = commits.open(id)
  if not run then
    return nil
  end
  local fits = (visit or run.visit) == run.visit and run.updated <= (ended_before or run.updated)
  if not (fits and ALLOWED[phase(run)][ended_before and "purge" or control]) then
    return { false, runs.view(run) }
  elseif control == "delete" then
    local view = runs.view(run)
    use("deleting")(run)
    return { true, view }
  end
  controls[control](run)
  run.rev = run.rev + 1
  commits.make(run)
  return { true, runs.view(run) }
end
