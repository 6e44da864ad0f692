-- Store a page of a large value that an attempt is about to commit (`kernel/runs/pages.py`).
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local attempts, runs = use("attempts"), use("runs")

return attempts.fenced(function(run, _, field, page)
  run.more.paged = true
  runs.side_set(run, field, page)
  use("saving").save(run)
  return { "committed" }
end)
