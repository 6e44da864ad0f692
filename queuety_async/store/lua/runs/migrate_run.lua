-- Move a run that has no action in flight to another definition. Nothing is run again.
--
-- `plan` is {rev, definition, targets, history, carried, changes, awaited, owners, dry_run}.
-- `carried` has, by new state, the old one that it goes on from: {name, timers}. Those give, for
-- each timer of the new state, the number of the old one whose deadline it keeps, or 0. In a chart,
-- the other states that come with the `targets` are entered afresh. `awaited` is the set of events
-- that are no longer early (waited.lua), and `owners` is for family.lua.
--
-- Reply  {"migrated"}, {"changed"} if the run is no longer at `rev`, {"undefined"},
--        or {"refused", why}; only the first writes
local data, lifecycle, rows, runs = use("data"), use("lifecycle"), use("rows"), use("runs")
local commits, timeline = use("commits"), use("timeline")

-- An attempt notes its start within moments, and none starts while the run is paused. So this
-- action is only queued, perhaps for code that no worker has any more.
local function is_only_queued(run, action)
  return run.more.paused and not action.more.began and use("batch").now - run.updated >= 1000
end

local function pin(run, definition)
  local former = run.definition
  run.more.former = run.more.former or {}
  if not run.more.former[former] then
    run.more.former[former] = true
    runs.on_save(run, function()
      use("index").hold_definition(former, run.id, 1)
    end)
  end
  runs.pin(run, definition)
end

return function(id, plan)
  local run = commits.open(id)
  if not run or run.rev ~= plan.rev then
    return { "changed" }
  end
  for _, action in ipairs(runs.actions(run)) do
    if action.fencing_token ~= 0 and not is_only_queued(run, action) then
      return { "refused", "its action is in flight; try again when the machine waits" }
    elseif action.fencing_token ~= 0 then
      lifecycle.stop_task(run, action)
      action.fencing_token = 0
    end
  end
  local row = rows.find(plan.definition, plan.targets[1])
  if not row then
    return { "undefined" }, true
  end
  local visits = use("carrying").lift(run)
  run.waited, run.more.awaited, run.more.room = "", plan.awaited, nil
  pin(run, plan.definition)
  data.change(run, plan.changes, true)
  local problem = row.index_by and use("key_index").first_misfit(run, row.index_by)
    or row.moment_keys and use("visit_timers").first_misfit(run, row.moment_keys)
    or use("carrying").set_down(run, plan, visits)
  if problem then
    return { "refused", problem }
  elseif plan.dry_run then
    return { "migrated" }, true
  end
  if run.more.children then
    use("family").change_owners(run, plan.owners)
  end
  run.rev = run.rev + 1
  timeline.snapshot(run, "migrated")
  if run.status == "running" and not (row.path or run.owes_action) then
    lifecycle.wait(run)
  end
  commits.make(run)
  return { "migrated" }
end
