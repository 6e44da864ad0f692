-- Read what a run has waited for, after which an event is no longer early (routing.lua).
--
-- Reply  {the numbers of the states that it waited in, the events that it waited for before those}
return function(id)
  local run, numbers, events = use("runs").read(id), {}, {}
  for number = 0, run and 8 * #run.waited - 1 or -1 do
    numbers[#numbers + 1] = use("waited").has(run, number) and number or nil
  end
  for event in pairs(run and run.more.awaited or {}) do
    events[#events + 1] = event
  end
  return { numbers, events }, true
end
