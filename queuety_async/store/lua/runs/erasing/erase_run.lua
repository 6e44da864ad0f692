-- Delete a sealed run, or first a page of its undelivered events if it has more than that.
--
-- Reply  whether it is gone
local saving = use("saving")
local PAGE = 200

return function(id)
  local run = saving.load(id)
  local count = run and run.more.undelivered or 0
  if count > PAGE then
    for number = count - PAGE + 1, count do
      use("undelivered").remove(id .. ".u" .. number)
    end
    run.more.undelivered = count - PAGE
    saving.save(run)
  elseif run then
    run.erased = true
    use("deleting")(run)
  end
  if count <= PAGE and use("batch").archive then
    -- All its objects, should the caller stop before it has deleted them.
    redis.call("ZADD", keys.garbage, 0, id .. "/")
  end
  return count <= PAGE
end
