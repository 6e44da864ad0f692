-- Read a run's queued letters whose event is a key of `events`, oldest first.
--
-- Reply  {the id of the run's last event, letters}, or nil for an unknown id.
--        A letter is {cause, event, time of arrival, the visit it is for or 0, payload, carrier}.
local mailbox, runs = use("mailbox"), use("runs")

return function(id, events)
  local run = runs.load(id)
  if not run then
    return nil, true
  end
  local letters = {}
  for _, envelope in ipairs(mailbox.envelopes(run)) do
    if events[envelope[2]] then
      local letter = mailbox.read(run, envelope)
      letters[#letters + 1] = {
        letter.cause, letter.event, envelope[3], letter.visit or 0, letter.payload,
        letter.carrier or "",
      }
    end
  end
  return { run.events, letters }, true
end
