-- Read what could explain why a run is not moving.
--
-- Of the tasks that are in one place for one lane, the reply has one: the soonest if they are
-- delayed. It looks at no more than MOST_SLOTS branches, and names at most `most_children`.
--
-- Reply  what Python's `Standing` decodes, or nil for an unknown id
local runs, tasks = use("runs"), use("tasks")
local MOST_SLOTS = 1000

local function tasks_of(run)
  local found, by_place, more = {}, {}, run.more
  local function add(lane, ref, family)
    local place, due = tasks.place(lane, ref)
    local task = by_place[place .. lane]
    if not task then
      task = { lane = lane, ref = ref, family = family, place = place }
      found[#found + 1], by_place[place .. lane] = task, task
    end
    task.due_ms = due and math.min(due, task.due_ms or due)
  end
  if more.fan then
    for slot = 0, math.min(more.fan.slots, MOST_SLOTS) - 1 do
      local lane, ref = use("branch_slots").task(run, slot)
      if lane then
        add(lane, ref, runs.ref(run) .. ".")
      end
    end
  end
  for _, action in ipairs(more.fan and {} or runs.actions(run)) do
    if action.fencing_token ~= 0 then
      add(runs.row(run, action).action.lane, runs.ref(run, action.fencing_token))
    end
  end
  if more.blocked then
    add(runs.row(run).lane, run.id .. "/v")
  end
  return found
end

return function(id, most_children)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local more, fan, reserved = run.more, run.more.fan, {}
  for event in pairs(more.reserved or {}) do
    reserved[#reserved + 1] = event
  end
  local children = use("rosters").members(run, "children", most_children)
  for place, child in ipairs(children) do
    children[place] = string.match(child, "^[^.]*") -- It may be an alias (joining.lua).
  end
  local earlier = fan and fan.earlier or 0
  return {
    view = runs.view(run), tasks = tasks_of(run), timers = more.timers or nil,
    deadline_ms = more.deadline, reserved = reserved,
    children = children,
    branches = fan and { earlier + fan.succeeded + fan.failed, earlier + fan.total },
  }, true
end
