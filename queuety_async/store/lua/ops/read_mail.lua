-- Read the oldest of a run's queued letters, at most `most` for each of `events`.
--
-- Reply  {the id of the run's last event, letters, the events that have more}, or nil for an
--        unknown id. A letter is {number, event, time of arrival, the visit it is for or 0,
--        payload, carrier, whether it is a child's ending}.
local mailbox, runs = use("mailbox"), use("runs")

return function(id, events, most)
  local run = runs.read(id)
  if not run then
    return nil, true
  end
  local letters, unfinished = {}, {}
  for _, event in ipairs(events) do
    if mailbox.list(run, event, letters, most) then
      unfinished[#unfinished + 1] = event
    end
  end
  for position, letter in ipairs(letters) do
    letters[position] = {
      letter.number, letter.event, letter.at, letter.visit or 0, letter.payload,
      letter.carrier or "", letter.child ~= nil,
    }
  end
  return { run.events, letters, unfinished }, true
end
