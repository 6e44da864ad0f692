-- Deliver an event to a run.
--
-- Reply  lib/delivery's, or {"not_found"}
local delivery, commits = use("delivery"), use("commits")

return function(id, letter, can_judge, verdict)
  local run = commits.open(id)
  if not run then
    return { "not_found" }
  end
  return delivery.receive(run, letter, true, can_judge, verdict)
end
