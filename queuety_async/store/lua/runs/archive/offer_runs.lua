-- Note which of these runs are worth archiving (resting.lua).
--
-- Reply  true
return function(ids)
  for _, id in ipairs(ids) do
    local run = use("runs").read(id)
    if run then
      use("resting").offer(run)
    end
  end
  return true, true
end
