-- Start a run, and deliver its first event in the same commit if there is one.
--
-- Reply  {"started"}, or delivery.lua's reply if there is an envelope
--        {"exists", id}   the idempotency key belongs to that run; nothing written
--        {"undefined"}    the definition is not stored; nothing written
return function(id, start, envelope, judges, verdict)
  local existing = start.key and redis.call("HGET", keys.run_keys, start.key)
  if existing then
    return { "exists", existing }
  elseif not use("rows").find(start.definition, start.state) then
    return { "undefined" }, true
  end
  local run = use("starting")(id, start)
  local question = run.more.leaves and use("chart_events").settle(run, judges, verdict)
  if question then
    return question, true
  elseif envelope then
    return use("delivery").receive(run, envelope, true, judges, verdict)
  end
  use("commits").make(run)
  return { "started" }
end
