-- Make a page of the parked tasks ask for their budgets again. They keep their order in line.
--
-- A task is parked on its own shard and has its ticket on the first. If either shard has lost
-- writes, nothing else would wake it.
--
-- Reply  the cursor of the next page, or "0"
return function(cursor)
  local page = redis.call("HSCAN", keys.parked, cursor, "COUNT", 200)
  for position = 1, #page[2], 2 do
    local is_parked = string.find(page[2][position + 1], "\n", 1, true)
    if is_parked then
      use("tasks").wake(page[2][position])
    end
  end
  return page[1]
end
