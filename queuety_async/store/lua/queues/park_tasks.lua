-- Let go of tasks claimed from `lane`, to wait for a budget.
-- `items` is {entry, ref, resumption, ...}.
--
-- Reply  false if the lease is lost and nothing was written
local claimed = use("claimed")

return function(token, lane, own_lane, items)
  if not use("leases").holds(token) then
    return false
  end
  local refs, resumptions = {}, {}
  for number = 1, #items / 3 do
    claimed.finish(lane, items[3 * number - 2])
    refs[number], resumptions[number] = items[3 * number - 1], items[3 * number]
  end
  use("tasks").park(own_lane, refs, resumptions)
  return true
end
