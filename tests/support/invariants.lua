-- What must hold of a run whenever it is saved. The suite links this into its script.
local ENDED = { completed = true, failed = true, cancelled = true }

return function(run, row)
  local more, status = run.more, run.status
  local function expect(holds, rule)
    if not holds then
      error("a broken invariant: " .. rule .. ", in " .. status .. " " .. run.state_name, 0)
    end
  end
  local is_over = ENDED[status] and (status ~= "failed" or row.terminal)
  expect(ENDED[status] or status == "running" or status == "waiting", "the status is known")
  expect(run.fencing_token <= run.rev, "a fencing token is a rev that has been reached")
  expect(run.fencing_token == 0 or status == "running", "only a running run has a task")
  if more.leaves then
    local is_going = more.actions or more.unsettled
    expect(run.fencing_token == 0, "a chart's fencing tokens are its actions'")
    expect(ENDED[status] or (status == "running") == (is_going ~= nil), "a chart runs for a reason")
    expect(not (is_over and is_going), "nothing goes on after the end")
    expect(not more.unsettled or ENDED[status] or more.blocked, "a chart settles unless blocked")
    for _, action in ipairs(more.actions or {}) do
      local is_held = more.paused or more.unsettled or ENDED[status]
      local visit = use("configuration").entry(run, action.state_name)
      expect(visit == action.visit, "an action is an active visit's")
      expect(action.fencing_token > 0 or is_held, "an action has a task")
      expect(action.fencing_token == 0 or status == "running", "only a running run has a task")
    end
    for _, timer in ipairs(more.timers or {}) do
      expect(use("configuration").has(run, timer.state), "a timer is an active state's")
    end
  else
    expect(status ~= "running" or row.action, "a running run's state has an action")
    expect(status ~= "running" or run.fencing_token > 0 or more.paused, "a running run has a task")
  end
  expect(not more.fan or run.fencing_token > 0, "an open fan has a fencing token")
  expect(not more.aborting or status == "running", "a cancellation waits only for an action")
  expect(not (more.aborting and more.paused), "a run that is being cancelled is not paused")
  expect(not more.blocked or more.mail or more.unsettled, "a blocked run has something to judge")
  expect(not more.expires or is_over, "only a run that is over expires")
  expect(not more.unarmed or ENDED[status], "a run whose timers could not be set has ended")
  expect(not (is_over and (more.mail or more.timers or more.paused)), "nothing waits after the end")
  expect((more.began == nil) == (more.began_entry == nil), "an attempt has its entry")
end
