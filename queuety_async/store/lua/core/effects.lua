-- Apply an effect: what one run, job or budget does to another. Nobody waits for its result.
--
-- An effect is {kind, target, body}. The caller has declared the target's keys.
local batch, outbox = use("batch"), use("outbox")
local effects, kinds = {}, {}

function kinds.send(id, envelope)
  local run, sender = use("commits").open(id), envelope.sender
  envelope.sender = nil
  if not run then
    if not envelope.child then
      local lost = id .. ".x" .. use("stamps").next() .. (sender and "." .. sender or "")
      use("undelivered").add(lost, id, envelope, "not_found", "")
      use("belongings").add(lost)
    end
  elseif envelope.child and not (use("family").hear(run, envelope) and envelope.event) then
    use("saving").save(run)
  else
    use("delivery").receive(run, envelope)
  end
end

function kinds.start(id, start)
  local holder = start.key and redis.call("HGET", keys.run_keys, start.key)
  if not holder then
    use("commits").make(use("starting")(id, start))
  elseif start.listener then
    use("joining").ask(holder, id, start.listener)
  end
end

function kinds.join(id, listener)
  use("joining").join(id, listener)
end

function kinds.cancel(id)
  local run = use("saving").load(id)
  if run and use("aborts").cancel(run) then
    use("commits").make(run)
  end
end

function kinds.listen(id, listener)
  local runs = use("runs")
  local run = use("saving").load(id)
  if not run or runs.has_ended(run) then
    local family = use("family")
    return family.report(listener, id, run, run and family.state(run))
  end
  run.more.listeners = run.more.listeners or {}
  table.insert(run.more.listeners, listener)
  use("saving").save(run)
end

function kinds.report(id, report)
  local fans, commits = use("fans"), use("commits")
  local run = commits.open(id)
  if run and run.fencing_token == report.permit then
    fans.record(run, report.outcome)
    fans.advance(run)
    commits.make(run)
  end
end

function kinds.enqueue(id, job)
  use("jobs").add(id, job)
end

function kinds.wake(ref)
  use("tasks").wake(ref)
end

function kinds.pass_over(_, refs)
  use("waiters").pass_over(refs[1])
end

function effects.apply(kind, target, body)
  if not (batch.archive and use("waking").hold(kind, target, body)) then
    kinds[kind](target, body)
  end
end

-- For an attempt that has just committed. Its worker declared the keys that are on this shard,
-- unless there are too many. Those effects go by the outbox, and later ones must not overtake them.
function effects.commit(list)
  local overflows, last = #list > LIMITS.direct_effects or nil, nil
  for _, effect in ipairs(list) do
    local kind, target, body = effect[1], effect[2], effect[3]
    local is_local = outbox.shard_of(target) == batch.shard
    if is_local and kind ~= "enqueue" and overflows == nil then
      overflows = redis.call("HEXISTS", keys.meta, "overflow") == 1
    end
    if is_local and (kind == "enqueue" or not overflows) then
      effects.apply(kind, target, body)
    else
      local entry = outbox.add(kind, target, body)
      last = is_local and entry or last
    end
  end
  if last then
    redis.call("HSET", keys.meta, "overflow", last)
  end
end

return effects
