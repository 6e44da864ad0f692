-- Carry a run's visits over to the states of another definition (migrate_run.lua). Either of the
-- two may be flat or a chart.
local clear, data, lifecycle, runs = use("clear"), use("data"), use("lifecycle"), use("runs")
local rows, visit_timers = use("rows"), use("visit_timers")
local carrying = {}
local OF_AN_ACTION = { "attempt", "failures", "streamed", "streamed_from", "scope" }

local function copy_attempts(from, to)
  for _, field in ipairs(OF_AN_ACTION) do
    to[field] = from[field]
  end
  return to
end

-- Take the visits out of the run. Each, by state, is {visit, entered, deadlines, action, cause}.
-- One whose timers were never set has no `deadlines`.
function carrying.lift(run)
  local more, visits = run.more, {}
  local armed_until = more.unarmed and 0 or more.unsettled and more.unsettled.since or run.visit
  for name, visit in pairs(more.active or { [run.state_name] = run.visit }) do
    local entered = more.entered and more.entered[name] or run.entered
    visits[name] = { visit = visit, entered = entered, deadlines = visit <= armed_until and {} }
  end
  for _, timer in ipairs(more.timers or {}) do
    local deadlines = visits[timer.state or run.state_name].deadlines or {}
    deadlines[timer.number] = timer.due
  end
  local is_acting = not more.active and run.status ~= "waiting" and runs.row(run).action
  for _, action in ipairs(more.actions or is_acting and { run } or {}) do
    local visit, field = visits[action.state_name], runs.cause_field(run, action)
    visit.action, visit.cause = copy_attempts(action.more, {}), data.stored(run, field)
    run.writes[field] = false
  end
  clear(run, "action_ends")
  more.active, more.entered, more.leaves, more.history = nil, nil, nil, nil
  more.actions, more.timers, more.unsettled, more.unarmed = nil, nil, nil, nil
  return visits
end

local function arm(run, carried, old, state)
  local kept = {}
  for number, old_number in ipairs(old.deadlines and carried.timers or {}) do
    kept[number] = old_number > 0 and (old.deadlines[old_number] or 0)
  end
  return visit_timers.arm(run, kept, state)
end

local function as_flat(run, name, carried, old)
  run.state_name, run.row, run.entered = name, nil, old.entered
  lifecycle.pass_through(run, name)
  if old.action and runs.row(run).action then
    run.owes_action, run.writes.cause = true, old.cause
    copy_attempts(old.action, run.more)
    old.action = nil
  end
  run.more.unarmed = not old.deadlines and run.status == "failed" or nil
  return not run.more.unarmed and arm(run, carried, old)
end

local function as_chart(run, plan, visits)
  local status, entered, last_visit = run.status, run.entered, run.visit
  local entries = use("chart_starting")(run, plan.targets, plan.history)
  local more, problem = run.more, nil
  run.entered, run.visit = entered, last_visit
  for _, name in ipairs(entries) do
    local carried, has_action = plan.carried[name], rows.find(run.definition, name).action
    local old = carried and visits[carried.name]
    -- A visit that nobody can tell from the last one does not spoil an approval.
    run.visit = run.visit + (has_action and not old and 1 or 0)
    more.active[name] = old and old.visit or has_action and run.visit or 1
    more.entered[name] = old and old.entered or more.entered[name]
    lifecycle.pass_through(run, name)
    if has_action and (not old or old.action) then
      local action = use("microsteps").owe_action(run, name, old and old.cause or "")
      if old then
        action.more, old.action = old.action, nil
      end
    end
    problem = problem or arm(run, carried, old or {}, name)
  end
  more.unsettled.since, run.status = run.visit, status == "failed" and status or run.status
  return problem
end

-- Returns a problem, if a timer cannot be set.
function carrying.set_down(run, plan, visits)
  local name = plan.targets[1]
  local problem
  if rows.find(run.definition, name).path then
    problem = as_chart(run, plan, visits)
  else
    problem = as_flat(run, name, plan.carried[name], visits[plan.carried[name].name])
  end
  for _, old in pairs(visits) do
    if old.action then
      lifecycle.forget_results(run, old.action.scope)
    end
  end
  return problem
end

return carrying
