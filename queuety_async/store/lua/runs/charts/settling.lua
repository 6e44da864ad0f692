-- Bring an `unsettled` chart to rest: the remainder of SCXML's macrostep.
--
-- It takes `always` and `on_done` transitions until there are none. Only then does it set the
-- timers of the states entered `since`, and start actions.
--
-- Returns the cause and what to ask (selection.lua) if a guard needs a verdict first.
local configuration, lifecycle = use("configuration"), use("lifecycle")
local microsteps, runs, timeline = use("microsteps"), use("runs"), use("timeline")
local any_leaf_has, row_of, NONE = configuration.any_leaf_has, configuration.row, {}
local ALWAYS = { event = "always", payload = {}, eventless = true }
local DONE = { event = "done", payload = {}, eventless = true }

-- Of the done states that have `on_done`, the one that was done first; of those, the innermost.
local function first_done(run)
  local finals = {}
  for _, row in ipairs(configuration.leaves(run)) do
    finals[#finals + 1] = row.final and row.path or nil
  end
  table.sort(finals, function(a, b)
    return configuration.entry(run, a[#a]) < configuration.entry(run, b[#b])
  end)
  local done_regions = {}
  for _, path in ipairs(finals) do
    for depth = #path - 1, 1, -1 do
      local name, row = path[depth], row_of(run, path[depth])
      done_regions[name] = (done_regions[name] or 0) + 1
      if depth < #path - 1 and not (row.regions and done_regions[name] == #row.regions) then
        break
      elseif row.on_done then
        return { { transition = row.on_done } }
      end
    end
  end
end

local function kept_cause(run)
  local packed = use("data").stored(run, "cause")
  if packed then
    run.writes.cause = false
  end
  local event, payload, carrier, remains = cmsgpack.unpack(packed or "")
  return { event = event or "", payload = payload or {}, carrier = carrier, remains = remains }
end

-- For a step that a verdict or a retry will go on with.
local function keep_cause(run)
  run.writes.cause, run.cause = lifecycle.packed_cause(run.cause), nil
end

-- Returns a problem, if a timer cannot be set.
local function arm(run, since)
  for _, name in ipairs(run.visit > since and configuration.all(run) or NONE) do
    local is_new = row_of(run, name).timers and configuration.entry(run, name) > since
    local problem = is_new and use("visit_timers").arm(run, nil, name)
    if problem then
      return problem
    end
  end
end

local function rest(run)
  run.more.unsettled = nil
  if run.more.actions then
    lifecycle.start_actions(run)
    return timeline.note(run, wire.Settled{ acting = runs.acting(run) }, 0)
  end
  lifecycle.wait(run)
end

-- Returns what `selection.select` does, but for the cause in place of its outcome.
local function select_always(run, verdict)
  if not any_leaf_has(run, "sources", "") then
    return NONE
  end
  local mark = timeline.mark(run)
  local cause = { event = run.cause.event, payload = run.cause.payload, own = true }
  local chosen, _, subject, detail = use("selection").select(run, cause, "", verdict)
  if not (chosen and chosen[1]) then
    -- Guards that refuse after every change would fill the timeline.
    timeline.undo(run, mark)
  end
  return chosen, cause, subject, detail
end

return function(run, verdict)
  local unsettled = run.more.unsettled
  run.cause = run.cause or kept_cause(run)
  if runs.row(run).moment_keys then
    use("visit_timers").follow(run, unsettled.since)
  end
  -- Such a leaf is final, or has an `always` or a timer on its path.
  if not any_leaf_has(run, "eventful") then
    rest(run)
    return
  end
  local problem
  while not (problem or runs.has_ended(run)) do
    local chosen, cause, ask, detail = select_always(run, verdict)
    if not chosen and type(ask) == "table" then
      keep_cause(run)
      return cause, ask
    elseif not chosen then
      problem = "the guard of always() raised " .. detail
      break
    end
    local envelope = chosen[1] and ALWAYS or DONE
    chosen = chosen[1] and chosen or any_leaf_has(run, "final") and first_done(run) or NONE
    if not chosen[1] then
      problem = arm(run, unsettled.since)
      if not problem then
        rest(run)
        return
      end
    elseif unsettled.steps == LIMITS.eventless_steps then
      unsettled.steps, problem = 0, microsteps.endless(chosen[1].transition.source)
    else
      unsettled.steps = unsettled.steps + 1
      microsteps.take(run, envelope, chosen)
    end
  end
  if problem then
    keep_cause(run)
    lifecycle.refuse(run, problem)
  end
end
