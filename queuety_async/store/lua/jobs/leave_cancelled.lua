-- A job was cancelled while a worker had it, and runs no longer. Store the `detail` of its attempt,
-- unless that was lost with a worker, and let the next job of its order go.
--
-- Reply  true
local job_states = use("job_states")

return function(id, terms, detail)
  local state = job_states.read(id)
  if state and state.status == "cancelled" and state.entry == "running" then
    if detail then
      job_states.write(id, "cancelled", state.lane, nil, detail)
    end
    if terms.order then
      use("order").leave(terms.order, id)
    end
  end
  return true
end
