-- A chart's active states, and which of them a transition leaves and enters, as SCXML has it.
--
-- `run.more.active` has each one's visit, `entered` the time, and `leaves` the leaves in document
-- order. `run.state_name` is the innermost state that holds them all.
--
-- A row has its `path` from the top. A leaf's has, by event, the `sources` to try: {state, the
-- places of its transitions in `on[event]`}. A transition is {source, targets, domain, depth}; it
-- leaves all that is inside its `domain`, which is the state at that depth, or nil for the root.
local batch, rows = use("batch"), use("rows")
local configuration = {}
local ROOT, NONE = "", {}

local function row_of(run, name)
  return rows.find(run.definition, name)
end

configuration.row = row_of

function configuration.is_in_domain(path, transition)
  return path[transition.depth] == transition.domain and #path > transition.depth
end

-- Whether the state `outer` is or holds the state `inner`.
function configuration.holds(run, outer, inner)
  return row_of(run, inner).path[#row_of(run, outer).path] == outer
end

-- The active states in a transition's domain, in document order.
function configuration.exits(run, transition)
  local names, previous = {}, NONE
  for _, leaf in ipairs(run.more.leaves) do
    local path = row_of(run, leaf).path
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

-- Have `towards` say, for each state above these, which child leads to them.
local function aim(run, towards, targets)
  for _, name in ipairs(targets) do
    local row = row_of(run, name)
    if row.history then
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
  local towards = {}
  aim(run, towards, transition.targets)
  return descend(run, towards, towards[transition.domain or ROOT], {})
end

-- Set the history states of the states that are being left. Returns what they now hold, or nil.
function configuration.remember(run, exits)
  local remembered
  for _, parent in ipairs(exits) do
    local depth = #row_of(run, parent).path
    for _, history in ipairs(row_of(run, parent).histories or NONE) do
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

-- Put the states `entries` in the place of `exits`. Each entry is a visit of its own.
function configuration.replace(run, exits, entries)
  local more, leaves, placed = run.more, {}, false
  for _, name in ipairs(exits) do
    more.active[name], more.entered[name] = nil, nil
  end
  -- A run that has no state yet has the one leaf ROOT.
  for _, leaf in ipairs(more.leaves or { ROOT }) do
    if more.active[leaf] then
      leaves[#leaves + 1] = leaf
    elseif not placed then
      placed = true
      for _, name in ipairs(entries) do
        leaves[#leaves + 1] = not row_of(run, name).initial and name or nil
      end
    end
  end
  for _, name in ipairs(entries) do
    run.visit = run.visit + 1
    more.active[name], more.entered[name] = run.visit, batch.now
  end
  local first, last = row_of(run, leaves[1]).path, row_of(run, leaves[#leaves]).path
  local depth = 1
  while first[depth + 1] and first[depth + 1] == last[depth + 1] do
    depth = depth + 1
  end
  more.leaves, run.state_name, run.row, run.entered = leaves, first[depth], nil, batch.now
end

return configuration
