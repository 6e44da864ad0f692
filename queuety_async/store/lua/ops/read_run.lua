-- Read a run, and what is `shown` of its state (`documents.select`). With `wanted` (see
-- lib/watchers), give that only if it is there or has ended, and otherwise ask to be told then.
--
-- Reply  {view, whether the wait is over}, or nil for an unknown id
local runs = use("runs")

return function(id, shown, wanted)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local over = not wanted or run.state == wanted or runs.has_ended(run) or false
  if not over then
    use("watchers").add(run, wanted)
  end
  local state = over and shown and use("documents").select(run, shown) or nil
  return { runs.view(run, state), over }, true
end
