-- Put a run, live or ended, into a state with other data. Its history stays. Envelopes of the
-- `stale` events are rejected: they would pass a wait that is to be answered again.
--
-- Reply  whether it was done; it is not if the run is gone or no longer at `rev`
local data, lifecycle = use("data"), use("lifecycle")

return function(id, rev, state, changes, stale)
  local run = use("saving").load(id)
  if not run or run.rev ~= rev then
    return false
  end
  lifecycle.revoke_action(run, "rewound")
  use("clear")(run, "restarts")
  if run.more.mail then
    use("mailbox").reject_events(run, stale, "stale_visit")
  end
  data.change(run, changes)
  run.status = "running"
  use("timeline").snapshot(run, "migrated")
  use("transitions").take(run, { event = "rewound", payload = {} }, state)
  use("commits").make(run)
  return true
end
