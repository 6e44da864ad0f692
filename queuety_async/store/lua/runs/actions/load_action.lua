-- Read the action input of an attempt of an action (action_inputs.lua).
--
-- Reply  the action input; {"held"} if the attempt must not start; or {"stale"}
local commits, runs = use("commits"), use("runs")

return function(id, fencing_token, with_state, begun)
  local run = commits.open(id)
  local action = run and runs.action(run, fencing_token)
  if not action then
    return { "stale" }, true
  end
  local more = run.more
  -- An attempt that began before a cancellation runs again, so that it can be compensated.
  local stopping = more.aborting or (more.fan and more.fan.draining)
  local skipped = stopping and not (begun or more.began or runs.row(run).unskippable)
  if skipped or (more.paused and not more.fan) then
    return { "held" }, true
  end
  return use("action_inputs").read(run, action, with_state), true
end
