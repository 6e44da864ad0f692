-- End an attempt of a branch.
--
-- `ending` is {outcome, retry, forget, effects}. Without an outcome (see fans.lua) the
-- branch was skipped, or another run's end will report it. `retry` is {lane, ref, delay_ms}.
-- `forget` lists the fields that `once` wrote.
--
-- Reply  {"committed"}, {"stale"} or {"lease_lost"}
local attempts, fans, runs = use("attempts"), use("fans"), use("runs")

return attempts.fenced(function(run, attempt, seat, ending)
  local retry = ending.retry
  if ending.outcome then
    fans.record(run, ending.outcome)
  end
  for _, field in ipairs(ending.forget or {}) do
    runs.side_set(run, field, false)
  end
  if ending.effects then
    use("family").adopt(run, ending.effects)
  end
  if retry and not run.more.fan.draining then
    fans.retry(run, seat, retry[1], retry[2], retry[3])
  else
    fans.release(run, seat)
  end
  return attempts.commit(run, attempt, ending.effects)
end)
