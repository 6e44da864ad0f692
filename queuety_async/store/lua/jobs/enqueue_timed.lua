-- Enqueue jobs that have terms, such as a key (see jobs.lua). `items` is {id, job, ...}.
--
-- Reply  for each its id, or that of the live job that has its key
local jobs = use("jobs")

return function(items)
  local ids = {}
  for position = 1, #items, 2 do
    ids[#ids + 1] = jobs.add(items[position], items[position + 1])
  end
  return ids
end
