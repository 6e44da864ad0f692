-- The timers of a run's current visits: `run.more.timers`, a list of {due, number, state}, soonest
-- first. `number` is the timer's place in its state's row; only a chart's names the `state`.
local data, runs = use("data"), use("runs")
local visit_timers = {}

local function misfit(key)
  return "at() reads the key " .. key .. ", which must hold a datetime with a time zone or None"
end

-- Why `at` cannot read one of these keys as this commit would leave it, if it cannot.
function visit_timers.first_misfit(run, moment_keys)
  for _, key in ipairs(moment_keys) do
    local json = run.writes[key] and data.scalar(run, key)
    if json and json ~= "null" and not use("times").moment_ms(json) then
      return misfit(key)
    end
  end
end

-- Returns when the timer is due, if ever; and a message if the state holds nothing usable.
local function due_of(run, timer, entered)
  local json = timer.key and (data.scalar(run, timer.key) or timer.at and "null" or "missing")
  if not json or json == "null" then
    return timer.after_ms and entered + timer.after_ms
  elseif timer.at then
    local due = use("times").moment_ms(json)
    return due, not due and misfit(timer.key)
  end
  local after = use("times").duration_ms(json)
  return after and entered + after, not after and "after() reads its duration from the key "
    .. timer.key .. ", which must hold seconds, a timedelta or None"
end

local function row_of(run, state)
  return state and use("rows").find(run.definition, state) or runs.row(run)
end

-- Drop a state's timers, or only the one with that number.
function visit_timers.drop(run, state, number)
  local kept = {}
  for _, timer in ipairs(run.more.timers or {}) do
    local is_meant = timer.state == state and (number or timer.number) == timer.number
    kept[#kept + 1] = not is_meant and timer or nil
  end
  run.more.timers = kept[1] and kept
end

-- Of timers that are due together, the one that was set first fires first.
local function set(run, due, number, state)
  local timers = run.more.timers or {}
  local place = #timers + 1
  while place > 1 and timers[place - 1].due > due do
    place = place - 1
  end
  table.insert(timers, place, { due = due, number = number, state = state })
  run.more.timers = timers
end

-- Start the timers of a flat run's state, or of a chart's `state`, counted from its entry.
-- `given[number]` is a time to keep, or 0 for a timer that has fired. Returns a message if the
-- state holds no usable duration or moment.
function visit_timers.arm(run, given, state)
  local entered = state and select(2, use("configuration").entry(run, state)) or run.entered
  if run.more.timers then
    visit_timers.drop(run, state)
  end
  for number, timer in ipairs(row_of(run, state).timers or {}) do
    local due, problem = given and given[number], nil
    if not due then
      due, problem = due_of(run, timer, entered)
    end
    if problem then
      return problem
    elseif due and due > 0 then
      set(run, due, number, state)
    end
  end
end

local function set_again(run, state, key)
  for number, timer in ipairs(row_of(run, state).timers or {}) do
    if timer.at and timer.key == key then
      local due = due_of(run, timer)
      visit_timers.drop(run, state, number)
      if due then
        set(run, due, number, state)
      end
    end
  end
end

-- Set again the `at` timers whose keys have changed, in the states entered up to the visit `since`.
-- One that has fired stays so while its key holds the same.
function visit_timers.follow(run, since)
  run.followed = run.followed or {}
  for _, key in ipairs(runs.row(run).moment_keys) do
    local json = run.writes[key] ~= nil and (data.scalar(run, key) or "null")
    local stored = json and not run.new and redis.call("HGET", run.key, key)
    if json and json ~= (run.followed[key] or stored and string.sub(stored, 2)) then
      run.followed[key] = json
      for _, state in ipairs(use("configuration").all(run)) do
        if use("configuration").entry(run, state) <= since then
          set_again(run, state, key)
        end
      end
    end
  end
end

-- Remove the soonest timer and return its entry in the row.
function visit_timers.pop(run)
  local timers = run.more.timers
  local timer = table.remove(timers, 1)
  run.more.timers = timers[1] and timers
  return row_of(run, timer.state).timers[timer.number]
end

return visit_timers
