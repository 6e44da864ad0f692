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
  local numbers, times = { [run.state_name] = run.visit }, { [run.state_name] = run.entered }
  if more.leaves then
    numbers, times = use("configuration").entries_so_far(run)
  end
  for name, visit in pairs(numbers) do
    visits[name] = { visit = visit, entered = times[name], deadlines = visit <= armed_until and {} }
  end
  for _, timer in ipairs(more.timers or {}) do
    local deadlines = visits[timer.state or run.state_name].deadlines or {}
    deadlines[timer.number] = timer.due
  end
  local is_acting = not more.leaves and run.status ~= "waiting" and runs.row(run).action
  for _, action in ipairs(more.actions or is_acting and { run } or {}) do
    local visit, field = visits[action.state_name], runs.cause_field(run, action)
    visit.action, visit.cause = copy_attempts(action.more, {}), data.stored(run, field)
    run.writes[field] = false
  end
  clear(run, "action_ends")
  more.leaves, more.trails, more.history = nil, nil, nil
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
  local status, entered = run.status, run.entered
  local function old_visit(name)
    return plan.carried[name] and visits[plan.carried[name].name]
  end
  local entries = use("chart_starting")(run, plan.targets, plan.history, function(_, name)
    local old = old_visit(name)
    if old then
      return old.visit, old.entered
    end
    -- Only an action needs a visit of its own, and a new one would spoil an approval on its way.
    local has_action = rows.find(run.definition, name).action
    run.visit = run.visit + (has_action and 1 or 0)
    return has_action and run.visit or 1, use("batch").now
  end)
  local more, problem = run.more, nil
  run.entered = entered
  for _, name in ipairs(entries) do
    local carried, old = plan.carried[name], old_visit(name)
    lifecycle.pass_through(run, name)
    if rows.find(run.definition, name).action and (not old or old.action) then
      local action = use("microsteps").owe_action(run, name, old and old.cause or "")
      if old then
        action.more, old.action = old.action, nil
      end
    end
    problem = problem or arm(run, carried, old or {}, name)
  end
  -- A failed run does not settle in this commit, which alone knows what it wrote.
  if runs.row(run).moment_keys then
    visit_timers.follow(run, run.visit)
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
