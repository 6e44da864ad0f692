-- A chart's active states, and which of them a transition leaves and enters, as SCXML has it.
--
-- `run.more.leaves` has the active leaves in document order. For each, `run.more.trails` has the
-- visit and time of entry of every state on its path, packed, which costs far less to load and save
-- than a table. `run.state_name` is the innermost state that holds them all.
--
-- A row has its `path` from the top. A leaf's has, by event, the `sources` to try: {state, the
-- places of its transitions in `on[event]`}. A transition is {source, targets, domain, depth}; it
-- leaves all that is inside its `domain`, which is the state at that depth, or nil for the root.
local batch, rows = use("batch"), use("rows")
local configuration = {}
local ROOT, NONE = "", {}
-- Marks a way that goes by a history state, and so differs from one run to the next.
local RECALLS = true
local ENTRY, ENTRY_BYTES = ">I5I6", 11

local by_definition = rows.known

local function row_of(run, name)
  local known = by_definition[run.definition]
  return known and known[name] or rows.find(run.definition, name)
end

configuration.row = row_of

-- The rows of the active leaves.
local function leaf_rows(run)
  if not run.leaf_rows then
    local active = { unpack(run.more.leaves) }
    for place = 1, #active do
      active[place] = row_of(run, active[place])
    end
    run.leaf_rows = active
  end
  return run.leaf_rows
end

configuration.leaves = leaf_rows

-- Whether an active leaf's row has this field; with a `key`, whether that is in it.
function configuration.any_leaf_has(run, field, key)
  local active = leaf_rows(run)
  for place = 1, #active do
    local value = active[place][field]
    if value and (not key or value[key]) then
      return true
    end
  end
end

-- The visit of an active state and the time of its entry; or nil if it is not active.
function configuration.entry(run, name)
  local depth = #row_of(run, name).path
  for place, row in ipairs(leaf_rows(run)) do
    if row.path[depth] == name then
      local visit, ms = struct.unpack(ENTRY, run.more.trails[place], (depth - 1) * ENTRY_BYTES + 1)
      return visit, ms
    end
  end
end

-- For any name, even one that is no state's.
function configuration.has(run, name)
  local row = row_of(run, name)
  return row and row.path and configuration.entry(run, name) ~= nil or false
end

function configuration.is_in_domain(path, transition)
  return path[transition.depth] == transition.domain and #path > transition.depth
end

-- Whether the state `outer` is or holds the state `inner`.
function configuration.holds(run, outer, inner)
  return row_of(run, inner).path[#row_of(run, outer).path] == outer
end

-- The active states in a transition's domain, in document order.
function configuration.exits(run, transition)
  local names, previous, active = {}, NONE, leaf_rows(run)
  for place = 1, #active do
    local path = active[place].path
    if configuration.is_in_domain(path, transition) then
      for depth = transition.depth + 1, #path do
        names[#names + 1] = path[depth] ~= previous[depth] and path[depth] or nil
      end
      previous = path
    end
  end
  return names
end

function configuration.all(run)
  return configuration.exits(run, { depth = 0 })
end

-- By active state, the visits and the times of entry.
function configuration.entries_so_far(run)
  local visits, times = {}, {}
  for _, name in ipairs(configuration.all(run)) do
    visits[name], times[name] = configuration.entry(run, name)
  end
  return visits, times
end

-- Have `towards` say, for each state above these, which child leads to them.
local function aim(run, towards, targets)
  for _, name in ipairs(targets) do
    local row = row_of(run, name)
    if row.history then
      towards[RECALLS] = true
      aim(run, towards, (run.more.history or NONE)[name] or row.initial)
    else
      for depth, step in ipairs(row.path) do
        towards[row.path[depth - 1] or ROOT] = step
      end
    end
  end
end

local function descend(run, towards, name, names)
  local row = row_of(run, name)
  names[#names + 1] = name
  if row.initial and not towards[name] then
    aim(run, towards, row.initial)
  end
  for _, child in ipairs(row.regions or row.initial and { towards[name] } or NONE) do
    descend(run, towards, child, names)
  end
  return names
end

-- The states that a transition enters, in document order.
function configuration.entries(run, transition)
  local names = transition.entries
  if not names then
    local towards = {}
    aim(run, towards, transition.targets)
    names = descend(run, towards, towards[transition.domain or ROOT], {})
    transition.entries = not towards[RECALLS] and names
  end
  return names
end

-- Set the history states of the states that are being left. Returns what they now hold, or nil.
function configuration.remember(run, exits)
  local remembered
  -- The last is a leaf, and has no history state.
  for place = 1, #exits - 1 do
    local parent = exits[place]
    for _, history in ipairs(row_of(run, parent).histories or NONE) do
      local depth = #row_of(run, parent).path
      local names, is_deep = {}, row_of(run, history).history == "deep"
      for _, name in ipairs(exits) do
        local row = row_of(run, name)
        local is_wanted = is_deep and not row.initial or not is_deep and #row.path == depth + 1
        names[#names + 1] = is_wanted and row.path[depth] == parent and name or nil
      end
      remembered, run.more.history = remembered or {}, run.more.history or {}
      remembered[history], run.more.history[history] = names, names
    end
  end
  return remembered
end

local function new_visit(run)
  run.visit = run.visit + 1
  return run.visit, batch.now
end

-- Put the states `entries` in the place of those in the transition's domain. Each entry is a visit
-- of its own, unless `stamp(run, name)` gives its visit and time.
function configuration.replace(run, transition, entries, stamp)
  local active, trails = leaf_rows(run), run.more.trails
  -- The list that was loaded stays as it was, for chart_saving.lua.
  local leaves, place, trail = { unpack(run.more.leaves) }, 1, ""
  while active[place] and not configuration.is_in_domain(active[place].path, transition) do
    place = place + 1
  end
  local after = place
  while active[after] and configuration.is_in_domain(active[after].path, transition) do
    trail, after = trails[after], after + 1
  end
  for position = 1, #entries do
    local name = entries[position]
    local row = row_of(run, name)
    trail = string.sub(trail, 1, (#row.path - 1) * ENTRY_BYTES)
      .. struct.pack(ENTRY, (stamp or new_visit)(run, name))
    if not row.initial then
      if place == after then
        after = after + 1
        table.insert(trails, place, false)
        table.insert(active, place, false)
        table.insert(leaves, place, false)
      end
      trails[place], active[place], leaves[place], place = trail, row, name, place + 1
    end
  end
  for _ = place, after - 1 do
    table.remove(trails, place)
    table.remove(active, place)
    table.remove(leaves, place)
  end
  local first, last, depth = active[1].path, active[#active].path, 1
  while first[depth + 1] and first[depth + 1] == last[depth + 1] do
    depth = depth + 1
  end
  run.more.leaves, run.state_name, run.entered = leaves, first[depth], batch.now
  run.row = row_of(run, run.state_name)
end

return configuration
