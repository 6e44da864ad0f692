-- Write a piece of a run that is being imported (export_run.lua). No call sees it until
-- import_run.lua. With no `part`, begin: whatever an earlier import left is removed.
--
-- Reply  "staged"; or "exists", or "overtaken" by another import, and nothing is written
local batch, parts = use("batch"), use("parts")
local ABANDONED_MS = 3600000

return function(id, importer, part, values)
  local key = parts.key(id, 1)
  if use("runs").read(id) then
    return "exists"
  elseif not part then
    use("runs").unlink(id)
    redis.call("HSET", key, "importer", importer)
  elseif redis.call("HGET", key, "importer") ~= importer then
    return "overtaken"
  else
    for position = 1, part == 1 and #values or 0, 2 do
      values[position] = values[position] == "head" and "staged_head" or values[position]
    end
    parts.write(id, part, values)
  end
  use("timers").set("import\n" .. id, batch.now + ABANDONED_MS)
  return "staged"
end
