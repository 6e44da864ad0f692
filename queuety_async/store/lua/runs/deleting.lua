-- Remove every trace of a run. A live one is cancelled first, so that its family hears of it.
local runs, saving = use("runs"), use("saving")

return function(run)
  run.deleted = true
  if not runs.has_ended(run) or runs.is_retryable(run) then
    use("aborts").at_once(run)
  end
  run.more.expires = nil
  saving.save(run)
  saving.unindex(run)
  for definition in pairs(run.more.former or {}) do
    use("index").hold_definition(definition, run.id, -1)
  end
  for number = 1, run.more.undelivered or 0 do
    use("undelivered").remove(run.id .. ".u" .. number)
  end
  if run.more.root then
    use("descendants").remove(run)
  end
  if run.more.keyed then
    redis.call("HDEL", keys.run_keys, redis.call("HGET", run.key, "key"))
  end
  runs.unlink(run.id)
end
