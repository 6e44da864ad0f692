-- End a run that is about to be erased, so that it makes no more children, jobs or events; with
-- `visit`, only if it is at that one. It no longer expires, since its children are found through
-- it. They are left as they are, to be sealed in turn, and its listeners get none of its state.
--
-- Reply  its visit, or nil for an unknown id
local runs = use("runs")

return function(id, visit)
  local run = use("commits").open(id)
  if run and (visit or run.visit) == run.visit then
    run.erased = true
    if not runs.has_ended(run) or runs.is_retryable(run) then
      use("aborts").at_once(run)
    end
    run.more.expires = nil
    use("saving").save(run)
  end
  return run and run.visit
end
