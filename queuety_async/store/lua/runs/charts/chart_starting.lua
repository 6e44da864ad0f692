-- Give a run its first active states, as it starts as a chart or is migrated to one.
local configuration, microsteps = use("configuration"), use("microsteps")

-- Enters `targets`, or else the chart's initial states, and returns all that it entered. For
-- `stamp`, see `configuration.replace`.
return function(run, targets, history, stamp)
  local way_in = { depth = 0, targets = targets or configuration.row(run, "").initial }
  run.leaf_rows, run.more.leaves, run.more.trails, run.more.history = nil, {}, {}, history
  local entries = configuration.entries(run, way_in)
  microsteps.unsettle(run)
  configuration.replace(run, way_in, entries, stamp)
  return entries
end
