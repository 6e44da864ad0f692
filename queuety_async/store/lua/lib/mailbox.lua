-- Events that wait for a run, in its side hash.
--
-- A letter is {event, payload, id, visit, carrier, ...}. The mailbox lists their envelopes in
-- order of arrival: {cause, event, at, unrouted, attached}. `cause` is the id of the letter's
-- "received" event. `unrouted` marks one that arrived while the run could not yet say what becomes
-- of it, and `attached` the ending of an attached child.
local batch, runs, timeline = use("batch"), use("runs"), use("timeline")
local mailbox = {}

function mailbox.envelopes(run)
  if not run.envelopes then
    run.envelopes = run.more.mail and cmsgpack.unpack(runs.side_get(run, "mailbox")) or {}
  end
  return run.envelopes
end

-- Call this after changing the envelopes, and before the run is saved.
function mailbox.store(run)
  local envelopes = run.envelopes
  run.more.mail = envelopes[1] and #envelopes
  runs.side_set(run, "mailbox", envelopes[1] ~= nil and cmsgpack.pack(envelopes))
end

function mailbox.add(run, letter, unrouted)
  local envelope = { letter.cause, letter.event, batch.now, unrouted, letter.attached }
  table.insert(mailbox.envelopes(run), envelope)
  runs.side_set(run, "letter:" .. letter.cause, cmsgpack.pack(letter))
  mailbox.store(run)
end

function mailbox.read(run, envelope)
  local letter = cmsgpack.unpack(runs.side_get(run, "letter:" .. envelope[1]))
  letter.queued = true
  return letter
end

function mailbox.discard(run, envelope)
  runs.side_set(run, "letter:" .. envelope[1], false)
end

-- Take out the letters that an action has collected.
function mailbox.consume(run, causes)
  local envelopes = mailbox.envelopes(run)
  for _, cause in ipairs(causes) do
    for position, envelope in ipairs(envelopes) do
      if envelope[1] == cause then
        mailbox.discard(run, table.remove(envelopes, position))
        break
      end
    end
  end
  mailbox.store(run)
end

-- Keep, for operators, a letter whose sender is no longer there to be told.
function mailbox.keep_undelivered(run, letter, reason, detail)
  run.more.undelivered = (run.more.undelivered or 0) + 1
  local id = run.id .. ".u" .. run.more.undelivered
  runs.on_save(run, function()
    use("undelivered").add(id, run.id, letter, reason, detail)
  end)
end

-- Refuse a letter that had been queued. Its event id can be used again.
function mailbox.reject(run, letter, reason, detail)
  timeline.note(run, { "rejected", letter.event, reason, detail, letter.cause, letter.payload })
  mailbox.keep_undelivered(run, letter, reason, detail)
  if letter.id then
    runs.side_set(run, "event:" .. letter.id, false)
  end
end

local function reject_many(run, only_attached, reason, detail)
  local kept = {}
  for _, envelope in ipairs(mailbox.envelopes(run)) do
    if envelope[5] or not only_attached then
      mailbox.reject(run, mailbox.read(run, envelope), reason, detail)
      mailbox.discard(run, envelope)
    else
      kept[#kept + 1] = envelope
    end
  end
  run.envelopes = kept
  mailbox.store(run)
end

function mailbox.reject_all(run, status)
  reject_many(run, false, "ended", status)
end

-- A child that ended just before it would have been cancelled must not answer the next round.
function mailbox.reject_endings(run)
  reject_many(run, true, "stale_visit", tostring(run.visit))
end

return mailbox
