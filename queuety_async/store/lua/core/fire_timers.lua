-- Act on timers that survey.lua found due. For each, only the first caller does.
--
-- Reply  true
local batch, timers = use("batch"), use("timers")
local kinds = {}

function kinds.task(subject)
  use("tasks").promote(string.match(subject, "^(.-)\n(.-)\n(.*)$"))
end

function kinds.run(id)
  local run = use("saving").load(id)
  if run and not (run.stub and use("waking").hold_timer(run)) then
    run.saved_due = nil
    if run.more.expires and run.more.expires <= batch.now then
      use("deleting")(run)
    else
      use("commits").make(run)
      if run.more.prune_at and run.more.prune_at <= batch.now then
        use("pruning")(run)
      end
    end
  end
end

function kinds.import(id)
  use("runs").unlink(id)
end

function kinds.jobs(subject)
  local ids = {}
  for id in string.gmatch(subject, "%S+") do
    ids[#ids + 1] = id
  end
  use("jobs").delete(ids)
end

function kinds.expiry(subject)
  local id, terms = use("job_timers").parse(subject)
  use("control_job")(id, "expire", nil, terms)
end

function kinds.kept(subject)
  use("jobs").stop_keeping(use("job_timers").parse(subject))
end

function kinds.budget(name)
  use("budgets").change(name)
  use("waiters").serve(name)
end

function kinds.reservation(ref)
  use("waiters").expire(ref)
end

function kinds.woken(ref)
  use("tasks").forget_wake(ref)
end

function kinds.unparked(ref)
  use("tasks").check_wake(ref)
end

function kinds.statistics(minute)
  redis.call("UNLINK", batch.prefix .. NAMES.statistics .. minute)
end

return function(members)
  for _, member in ipairs(members) do
    if timers.take(member) then
      local kind, subject = string.match(member, "^(%a+)\n(.*)$")
      kinds[kind](subject)
    end
  end
  return true
end
