-- Say what a parked task waits for.
--
-- Reply  {budget, obstacle, ...} for each budget that is short, or for the one where its line
--        waits for a "turn"; empty if it does not wait
local budgets = use("budgets")

return function(ref)
  local ticket, reasons = use("tickets").get(ref), {}
  if not ticket or ticket.reserved then
    return reasons, true
  end
  for _, need in ipairs(ticket.needs) do
    local obstacle = budgets.obstacle(need)
    if obstacle then
      reasons[#reasons + 1] = need[1]
      reasons[#reasons + 1] = obstacle
    end
  end
  local line = use("lines").get(ticket.line)
  return reasons[1] and reasons or { line and line.at[1] or ticket.needs[1][1], "turn" }, true
end
