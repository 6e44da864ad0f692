-- Take in one event from outside the run.
--
-- The reply is what Python's `Delivery` decodes:
--   {"applied" | "queued" | "duplicate", id of the "received" event}
--   {"rejected", reason, detail, view}
--   {"question", question}    nothing is written; come back with a verdict
local commits, routing, runs, saving = use("commits"), use("routing"), use("runs"), use("saving")
local timeline, transitions = use("timeline"), use("transitions")
local delivery = {}

local function reject(run, envelope, reason, detail, attended)
  detail = detail or ""
  -- A run that was only made for this event is not kept, and an ended one logs no strangers.
  if not run.new then
    if envelope.number then
      timeline.note(run, { "rejected", envelope.event, reason, detail, envelope.number })
    end
    if not attended then
      use("mailbox").keep_undelivered(run, envelope, reason, detail)
    end
    saving.save(run)
  end
  return { "rejected", reason, detail, runs.view(run) }
end

local function is_full(run, envelope)
  return not envelope.child and (run.more.mail or 0) >= LIMITS.mailbox_depth
end

-- `attended` says that the sender waits for the reply. `judges` is the questions that it can
-- answer: "all", those that need "no_code", or none if it is nil.
function delivery.receive(run, envelope, attended, judges, verdict)
  local id_field = envelope.id and "event:" .. envelope.id
  local earlier = id_field and runs.side_get(run, id_field)
  if earlier then
    return { "duplicate", tonumber(earlier) }
  end
  if runs.has_ended(run) and not routing.keeps(run, envelope) then
    return reject(run, envelope, "ended", run.status, attended)
  end
  local received = { "received", envelope.event, envelope.payload, envelope.id or "" }
  envelope.number = timeline.note(run, received)
  local route, subject, detail = routing.route(run, envelope, verdict)
  if route == "question" and (judges == "all" or judges and not detail) then
    return { "question", transitions.question(run, envelope, subject, verdict) }, true
  elseif route ~= "applied" and route ~= "rejected" then
    local traits = use("rows").traits(run.definition, envelope.event)
    if traits.needs_visit and not (envelope.visit or envelope.child) then
      route, subject, detail = "rejected", "visit_required", ""
    elseif is_full(run, envelope) then
      -- Loaded afresh, so that a flood does not fill the timeline instead.
      envelope.number = nil
      return reject(saving.load(run.id), envelope, "mailbox_full", "", attended)
    else
      received[3], envelope.validated = not traits.schema and envelope.payload, nil
      use("mailbox").add(run, envelope, route ~= "queue")
    end
  end
  received[3] = envelope.validated or received[3]
  if route == "rejected" then
    received[3] = timeline.abridged(received[3])
    return reject(run, envelope, subject, detail, attended)
  elseif id_field then
    runs.side_set(run, id_field, envelope.number)
  end
  local question = route == "applied" and run.more.leaves
    and use("chart_events").settle(run, judges, verdict)
  if question then
    return question, true
  end
  commits.make(run)
  return { route == "applied" and route or "queued", envelope.number }
end

return delivery
