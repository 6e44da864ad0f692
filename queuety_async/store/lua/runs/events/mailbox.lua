-- Events that wait for a run, in its side hash. Adding or taking one costs the same at any depth.
--
-- An envelope is {event, payload, id, visit, carrier, at, ...}, and is known by its `number`: the
-- id of its "received" event. Envelopes of one event form a queue, linked both ways in order of
-- number. Those that came while the run could not yet say what becomes of them are in the queue
-- UNROUTED. A queue is {first, last}, and has `attached` if it may hold the ending of an attached
-- child.
local batch, runs, timeline = use("batch"), use("runs"), use("timeline")
local mailbox = { UNROUTED = "" }
local NONE = 0

-- The queues that have envelopes, by name.
function mailbox.queues(run)
  if not run.queues then
    run.queues = run.more.mail and cmsgpack.unpack(runs.side_get(run, "mailbox")) or {}
  end
  return run.queues
end

local function neighbours(run, number)
  return cmsgpack.unpack(runs.side_get(run, "link:" .. number))
end

local function set_neighbours(run, number, earlier, later)
  runs.side_set(run, "link:" .. number, cmsgpack.pack(earlier, later))
end

-- Make `earlier` point ahead to one envelope, and `later` back to another.
local function repoint(run, queue, earlier, ahead, later, back)
  if earlier == NONE then
    queue.first = ahead
  else
    set_neighbours(run, earlier, (neighbours(run, earlier)), ahead)
  end
  if later == NONE then
    queue.last = back
  else
    set_neighbours(run, later, back, select(2, neighbours(run, later)))
  end
end

local function recount(run, change)
  local count = (run.more.mail or 0) + change
  run.more.mail = count > 0 and count or nil
  runs.side_set(run, "mailbox", count > 0 and cmsgpack.pack(run.queues))
end

function mailbox.link(run, name, envelope)
  local queues, number = mailbox.queues(run), envelope.number
  local queue = queues[name] or { first = NONE, last = NONE }
  queues[name], queue.attached = queue, queue.attached or envelope.attached or nil
  local earlier, later = queue.last, NONE
  if number < queue.first then
    earlier, later = NONE, queue.first
  end
  while earlier > number do
    earlier, later = (neighbours(run, earlier)), earlier
  end
  set_neighbours(run, number, earlier, later)
  repoint(run, queue, earlier, number, later, number)
  recount(run, 1)
end

-- The caller then links the envelope again, or closes it.
function mailbox.unlink(run, name, envelope)
  local queues, earlier, later = mailbox.queues(run), neighbours(run, envelope.number)
  repoint(run, queues[name], earlier, later, later, earlier)
  queues[name] = queues[name].first ~= NONE and queues[name] or nil
  recount(run, -1)
end

function mailbox.add(run, envelope, unrouted)
  envelope.at = batch.now
  runs.side_set(run, "letter:" .. envelope.number, cmsgpack.pack(envelope))
  mailbox.link(run, unrouted and mailbox.UNROUTED or envelope.event, envelope)
end

function mailbox.read(run, number)
  local envelope = cmsgpack.unpack(runs.side_get(run, "letter:" .. number))
  envelope.queued = true
  return envelope
end

-- Add up to `most` of a queue's envelopes to `envelopes`, each with the name of its `queue`.
-- Returns whether there are more.
function mailbox.list(run, name, envelopes, most)
  local queue = mailbox.queues(run)[name]
  local number = queue and queue.first or NONE
  while number ~= NONE and most > 0 do
    local envelope = mailbox.read(run, number)
    envelopes[#envelopes + 1], envelope.queue = envelope, name
    number, most = select(2, neighbours(run, number)), most - 1
  end
  return number ~= NONE
end

-- Keep, for operators, an envelope whose sender is no longer there to be told.
function mailbox.keep_undelivered(run, envelope, reason, detail)
  run.more.undelivered = (run.more.undelivered or 0) + 1
  local id, state = run.id .. ".u" .. run.more.undelivered, run.state_name
  runs.on_save(run, function()
    use("undelivered").add(id, run.id, envelope, reason, detail, state)
  end)
end

-- Be done with an unlinked envelope. With a reason it is rejected, and its id can be used again.
function mailbox.close(run, envelope, reason, detail)
  runs.side_set(run, "letter:" .. envelope.number, false)
  runs.side_set(run, "link:" .. envelope.number, false)
  if reason then
    envelope.payload = envelope.validated or envelope.payload
    timeline.note(run, wire.Rejected{
      event = envelope.event, reason = reason, detail = detail,
      envelope = envelope.number, payload = timeline.abridged(envelope.payload),
    })
    mailbox.keep_undelivered(run, envelope, reason, detail)
    if envelope.id then
      runs.side_set(run, "event:" .. envelope.id, false)
    end
  end
end

-- Take out the envelopes that an action has dealt with, each given as {number, reason, detail}.
-- A cancellation that waits for the action may have rejected some of them meanwhile.
function mailbox.consume(run, taken)
  for _, each in ipairs(taken) do
    if runs.side_get(run, "link:" .. each[1]) then
      local envelope = mailbox.read(run, each[1])
      mailbox.unlink(run, envelope.event, envelope)
      mailbox.close(run, envelope, each[2], each[3])
    end
  end
end

-- Reject those envelopes of the queues `is_searched` that `is_rejected`.
local function reject_many(run, is_searched, is_rejected, reason, detail)
  local envelopes = {}
  for name, queue in pairs(mailbox.queues(run)) do
    if is_searched(name, queue) then
      mailbox.list(run, name, envelopes, math.huge)
    end
  end
  table.sort(envelopes, function(a, b)
    return a.number < b.number
  end)
  for _, envelope in ipairs(envelopes) do
    if is_rejected(envelope) then
      mailbox.unlink(run, envelope.queue, envelope)
      mailbox.close(run, envelope, reason, detail)
    end
  end
end

local function any()
  return true
end

function mailbox.reject_all(run, status)
  reject_many(run, any, any, "ended", status)
end

-- A child that ended just before it would have been cancelled must not answer the next round.
function mailbox.reject_endings(run, is_left)
  reject_many(run, function(_, queue)
    local attached = queue.attached
    queue.attached = is_left and attached
    return attached
  end, function(envelope)
    return envelope.attached and (not (is_left and envelope.owner) or is_left(envelope.owner))
  end, "stale_visit", tostring(run.visit))
end

-- Reject the envelopes of a set of events, except for children's endings.
function mailbox.reject_events(run, events, reason)
  reject_many(run, function(name)
    return events[name] or name == mailbox.UNROUTED
  end, function(envelope)
    return events[envelope.event] and not envelope.child
  end, reason, tostring(run.visit))
end

return mailbox
