-- Read a run, and what is `shown` of its state (`documents.select`). With `wanted` (see
-- watchers.lua), give that only if it is there or has ended, and otherwise ask to be told then.
--
-- Reply  {view, whether the wait is over, whether the state has gaps (`documents.with_gaps`)}, or
--        nil for an unknown id
local runs = use("runs")

return function(id, shown, wanted)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local over = not wanted or runs.has_ended(run) or runs.is_in(run, wanted)
  if not over then
    use("watchers").add(run, wanted)
  end
  local documents = over and shown and use("documents")
  local with_gaps = documents and shown == true and run.more.lists and documents.with_gaps(run)
  local state = with_gaps or documents and documents.select(run, shown) or nil
  return { runs.view(run, state), over, with_gaps and true or false }, true
end
