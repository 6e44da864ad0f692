-- Give a run its first active states, as it starts as a chart or is migrated to one.
local configuration, microsteps = use("configuration"), use("microsteps")

-- Enters `targets`, or else the chart's initial states, and returns all that it entered.
return function(run, targets, history)
  local more = run.more
  more.active, more.entered, more.leaves, more.history = {}, {}, nil, history
  targets = targets or configuration.row(run, "").initial
  local entries = configuration.entries(run, { targets = targets })
  microsteps.unsettle(run, { event = "", payload = {} })
  configuration.replace(run, {}, entries)
  return entries
end
