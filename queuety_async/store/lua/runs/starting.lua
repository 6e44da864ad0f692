-- Make a run, unsaved.
--
-- A start is {definition, state, data, key, carrier, listener, root}. `key` is Python's `run_key`.
-- A fork also has `open_keys`, `cause`, `cause_payload`, `awaited` (routing.lua), and `resting` if
-- its action is done. That of a chart has `chart`: {leaves, history, the causes of its actions}.
-- A chart is left `unsettled`.
local data, lifecycle, runs, timeline = use("data"), use("lifecycle"), use("runs"), use("timeline")

local function enter_chart(run, start)
  local fork, microsteps = start.chart, use("microsteps")
  run.visit = 0
  for _, name in ipairs(use("chart_starting")(run, fork and fork.leaves, fork and fork.history)) do
    local cause = fork and (fork.causes or {})[name] or not fork and { "", {} }
    if cause and use("rows").find(run.definition, name).action then
      microsteps.owe_action(run, name, cmsgpack.pack(cause[1], cause[2], start.carrier or ""))
    end
  end
end

return function(id, start)
  local run, fields = use("saving").create(id, start.definition, start.state), start.data
  for position = 1, #fields, 2 do
    data.set(run, fields[position], fields[position + 1])
  end
  local open_keys = start.open_keys or {}
  for _, key in ipairs(open_keys) do
    data.set(run, key, data.scalar(run, key), data.OPEN)
  end
  if start.key then
    run.writes.key, run.more.keyed = start.key, true
    runs.on_save(run, function()
      redis.call("HSET", keys.run_keys, start.key, id)
    end)
  end
  if start.awaited then
    run.more.awaited = start.awaited
  end
  if start.listener then
    run.more.listeners, run.more.parent = { start.listener }, start.listener.id
  end
  if start.root then
    run.more.root = start.root
    runs.on_save(run, function()
      use("descendants").add(run)
    end)
  end
  if runs.row(run).path then
    enter_chart(run, start)
  end
  if start.cause or start.carrier then
    run.writes.cause =
      cmsgpack.pack(start.cause or "", start.cause_payload or {}, start.carrier or "")
  end
  run.rev, run.status = 1, start.resting and "waiting" or run.status
  timeline.snapshot(run, "started", use("documents").object(fields), open_keys)
  if runs.row(run).terminal or not run.more.leaves then
    lifecycle.arrive(run, start.resting)
  end
  return run
end
