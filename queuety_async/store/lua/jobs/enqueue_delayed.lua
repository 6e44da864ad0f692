-- Enqueue jobs that have a delay or a set time, and no terms. `items` is {id, spec, delay_ms,
-- at_ms, ...}. It does for many what `jobs.add` does for one.
--
-- Reply  true
local batch, many, tasks = use("batch"), use("many"), use("tasks")

return function(lane, items)
  local made, specs = string.format("%d-0\n", batch.now), {}
  local later, dues, overdue = {}, {}, {}
  for position = 1, #items, 4 do
    local id, due = items[position], items[position + 3] or batch.now + items[position + 2]
    specs[#specs + 1] = id
    specs[#specs + 1] = made .. items[position + 1]
    if due > batch.now then
      later[#later + 1], dues[#dues + 1] = id, due
    else
      overdue[#overdue + 1] = id
    end
  end
  many.write("HSET", keys.jobs, specs)
  tasks.delay_new_jobs(lane, later, dues)
  for _, id in ipairs(overdue) do
    tasks.push(lane, id)
  end
  return true
end
