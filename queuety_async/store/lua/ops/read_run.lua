-- Read a run. With `wanted` (see lib/watchers), give its state only if it is there or has
-- ended, and otherwise ask to be told when that is so.
--
-- Reply  {view, whether the wait is over}, or nil for an unknown id
local runs = use("runs")

return function(id, with_state, wanted)
  local run = runs.load(id)
  if not run then
    return nil, true
  end
  local over = not wanted or run.state == wanted or runs.has_ended(run) or false
  if not over then
    use("watchers").add(run, wanted)
  end
  local state = with_state and over and use("documents").state(run) or nil
  return { runs.view(run, state), over }, true
end
