-- Make a staged run (stage_run.lua) live: list it, set its timers, and enqueue what it was doing.
--
-- Reply  "imported"; "overtaken" by another import; or the id of the run that has its key, and
--        then what was staged is removed
local runs, saving, tasks = use("runs"), use("saving"), use("tasks")

local function enqueue_work(run)
  if run.more.fan then
    local slots = use("branch_slots")
    for slot = 0, run.more.fan.slots - 1 do
      local lane, ref = slots.task(run, slot)
      if lane then
        -- The id is another if this namespace lacks the shard that it named.
        ref = run.id .. string.match(ref, "/.*")
        slots.occupy(run, slot, lane, ref)
        tasks.push(lane, ref)
      end
    end
    return
  end
  for _, action in ipairs(runs.actions(run)) do
    if action.fencing_token ~= 0 then
      tasks.push(runs.row(run, action).action.lane, runs.ref(run, action.fencing_token))
    end
  end
end

return function(id, importer)
  local key = use("batch").prefix .. NAMES.run .. id
  local staged = redis.call("HMGET", key, "importer", "staged_head", "key")
  if staged[1] ~= importer then
    return "overtaken"
  end
  use("timers").cancel("import\n" .. id)
  if staged[3] and redis.call("HSETNX", keys.run_keys, staged[3], id) == 0 then
    runs.unlink(id)
    return redis.call("HGET", keys.run_keys, staged[3])
  end
  redis.call("HSET", key, "head", staged[2])
  redis.call("HDEL", key, "importer", "staged_head", "watchers", "stub")
  local run = saving.load(id)
  for _, indexed in ipairs(runs.row(run).index_by or {}) do
    run.writes[indexed] = redis.call("HGET", key, indexed) or nil
  end
  run.new, run.saved_bucket, run.saved_due, run.more.judging = true, nil, nil, nil
  saving.save(run)
  for definition in pairs(run.more.former or {}) do
    use("index").hold_definition(definition, id, 1)
  end
  if run.more.root then
    use("descendants").add(run)
  end
  enqueue_work(run)
  use("commits").make(run)
  return "imported"
end
