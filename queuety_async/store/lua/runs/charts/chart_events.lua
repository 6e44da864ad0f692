-- Apply an event to a chart: select its transitions, put its payload into the state, take them.
local configuration, microsteps = use("configuration"), use("microsteps")
local selection, transitions = use("selection"), use("transitions")
local chart_events = {}
local holds, NONE = configuration.holds, {}

-- Returns a function that puts the state back as it is now.
local function backup(run)
  local packed = cmsgpack.pack(run.writes, run.more)
  return function()
    local writes, more = cmsgpack.unpack(packed)
    run.writes = writes
    for _, field in ipairs({ "lists", "texts", "appended", "generation", "room" }) do
      run.more[field] = more[field]
    end
  end
end

-- Returns the reason and detail if the state cannot take the payload, and is then unchanged.
local function absorb(run, envelope, choices)
  local moment_keys = choices[1].leaf.moment_keys
  local received, restore = envelope.payload, (choices[2] or moment_keys) and backup(run)
  local reason, detail
  for place = 1, #choices do
    local choice = choices[place]
    envelope.payload, envelope.validated = received, choice.validated
    choice.merge, choice.keys, reason, detail =
      transitions.absorb(run, envelope, choice.transition, choice.changes)
    if reason then
      break
    end
    local just_noted = not choices[2] and transitions.was_just_noted(envelope)
    choice.noted_payload = just_noted or envelope.payload
  end
  detail = detail or moment_keys and use("visit_timers").first_misfit(run, moment_keys)
  envelope.validated = choices[1].validated
  envelope.payload = not detail and envelope.validated or received
  if detail and restore then
    restore()
  end
  return detail and (reason or "invalid_payload"), detail
end

-- Returns what `transitions.try` does.
function chart_events.take(run, envelope, choices)
  local reason, detail = absorb(run, envelope, choices)
  if reason then
    return "rejected", reason, detail
  end
  microsteps.take(run, envelope, choices)
  return "applied"
end

-- For the event that an action returned. Other regions take it too, but a state that is busy there
-- is waiting to hear from its own action, which may well return the same event.
function chart_events.try_own(run, own_action, envelope, verdict)
  local name = own_action.state_name
  local choices, outcome, reason, detail = selection.select(run, envelope, envelope.event, verdict,
    run.more.actions and function(candidate)
      local source = candidate.source
      local is_beside = not (holds(run, source, name) or holds(run, name, source))
      for _, action in ipairs(is_beside and not candidate.interrupt and run.more.actions or NONE) do
        if holds(run, source, action.state_name) then
          return "skip"
        end
      end
    end)
  if not choices then
    return outcome, reason, detail
  elseif not choices[1] then
    return "rejected", unpack(outcome or { "no_transition", "" })
  end
  return chart_events.take(run, envelope, choices)
end

-- Settle the run, if it is a chart that has changed. Returns a question if one is left and the
-- caller `judges` it; otherwise that is left for a worker.
function chart_events.settle(run, judges, verdict)
  local cause, ask
  if run.more.unsettled and run.status == "running" then
    cause, ask = use("settling")(run, verdict)
  end
  return ask and judges == "all" and { "question", transitions.question(run, cause, ask, verdict) }
end

return chart_events
