-- Read a run, and what is `shown` of its state (`documents.select`). With `wanted` (see
-- watchers.lua), give that only if it is there or has ended, and otherwise ask to be told then.
--
-- All of a large state comes apart from the view, as changes to the edition `known` (editions.lua).
--
-- Reply  {view, whether the wait is over, any `StoredState`}, or nil for an unknown id
local runs = use("runs")

return function(id, shown, wanted, known)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local over = not wanted or runs.has_ended(run) or runs.is_in(run, wanted)
  if not over then
    use("watchers").add(run, wanted)
  end
  if over and shown == true and runs.is_large(run) then
    return { runs.view(run), over, use("editions").read(run, known) }, true
  end
  local state = over and shown and use("documents").select(run, shown) or nil
  return { runs.view(run, state), over }, true
end
