-- The join counter. A state's action may open a fan: branch tasks that share its ticket.
--
-- `run.more.fan` is {total, need, tolerate, window, lanes, join} and the counts below. The run
-- moves to the state `join` once `need` branches have succeeded, more than `tolerate` have
-- failed, or all have ended. At most `window` branch tasks exist at a time. A branch's outcome
-- is kept in the timeline alone.
local lifecycle, runs, timeline = use("lifecycle"), use("runs"), use("timeline")
local fans = {}
local MOST_LAUNCHED = 1000

local function launch(run, fan)
  local first, ref = fan.launched, lifecycle.ref(run)
  local count = math.min(fan.total - first, fan.window - fan.active, MOST_LAUNCHED)
  fan.launched, fan.active = first + count, fan.active + count
  runs.on_save(run, function()
    for position = first, first + count - 1 do
      use("tasks").push(fan.lanes[position + 1] or fan.lanes[1], ref .. "." .. position .. ".0.0")
    end
  end)
end

function fans.advance(run)
  local fan, aborting = run.more.fan, run.more.aborting
  if fan.succeeded >= fan.need or fan.failed > fan.tolerate
    or fan.succeeded + fan.failed >= fan.total or (aborting and fan.active == 0) then
    if fan.active > 0 then
      local ref = lifecycle.ref(run)
      runs.on_save(run, function()
        use("hints").revoked(ref)
      end)
    end
    lifecycle.close_action(run)
    use("transitions").take(run, { event = "", payload = {}, carrier = fan.carrier }, fan.join)
  elseif not aborting then
    launch(run, fan)
  end
end

function fans.open(run, fan, carrier)
  fan.launched, fan.active, fan.succeeded, fan.failed, fan.carrier = 0, 0, 0, 0, carrier
  run.rev = run.rev + 1
  run.ticket, run.more.fan = run.rev, fan
  run.writes.cause = cmsgpack.pack("", {}, carrier or "")
  fans.advance(run)
end

-- An outcome is {index, status, json, attempt, elapsed_us, cost, report}. The status is
-- "succeeded", "failed" or "retrying"; the JSON is the output or the error.
function fans.record(run, outcome)
  local fan = run.more.fan
  timeline.note(run, {
    "branch", outcome.index, outcome.status, outcome.json, outcome.attempt or 0,
    outcome.elapsed_us or 0, outcome.cost or 0, outcome.report or "",
  })
  if fan[outcome.status] then
    fan[outcome.status] = fan[outcome.status] + 1
  end
end

return fans
