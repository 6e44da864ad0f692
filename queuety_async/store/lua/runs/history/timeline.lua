-- Write a run's timeline: one record a commit. `model/notes.py` defines the notes.
local batch = use("batch")
local timeline = {}
local LEAST_SNAPSHOT_GAP, MOST_REJECTED_BYTES = 32768, 4096
-- What was appended is in the history already, so it is copied only to cut a far longer replay.
local GAP_A_BYTE, GAP_AN_APPENDED_BYTE = 2, 16

-- Returns the id of the note's last event.
function timeline.note(run, note, events)
  run.notes[#run.notes + 1] = note
  run.events = run.events + (events or 1)
  return run.events
end

-- As much of a rejected event's payload as is worth keeping.
function timeline.abridged(payload)
  local kept, bytes, omitted = {}, 0, 0
  for position = 1, #payload, 2 do
    local size = #payload[position] + #payload[position + 1]
    if bytes + size <= MOST_REJECTED_BYTES then
      kept[#kept + 1], kept[#kept + 2] = payload[position], payload[position + 1]
      bytes = bytes + size
    else
      omitted = omitted + size
    end
  end
  return omitted > 0 and use("many").joined(kept, { '"_omitted_bytes"', tostring(omitted) }) or kept
end

-- Replay needs a quiet note, but it is no event: it speaks of a state that was generated.
function timeline.note_unless(quiet, run, note)
  timeline.note(run, quiet and { "quiet", note } or note, quiet and 0 or 1)
end

-- A note about an action (runs.lua). In a chart, it says whose.
function timeline.note_of(run, action, note, quiet)
  timeline.note_unless(quiet, run, action == run and note or { "in", action.state_name, note })
end

-- A place from which `timeline.undo` takes back the notes of guards, which are two events each.
function timeline.mark(run)
  return run.events
end

function timeline.undo(run, mark)
  while run.events > mark do
    run.notes[#run.notes], run.events = nil, run.events - 2
  end
end

local function cause_of(run, field)
  local event, payload = cmsgpack.unpack(use("data").stored(run, field) or "")
  return event or "", payload or {}
end

local function chart_snapshot(run)
  local causes = {}
  for position, action in ipairs(run.more.actions or {}) do
    causes[position] = { action.state_name, cause_of(run, "cause:" .. action.visit) }
  end
  local visits = use("configuration").entries_so_far(run)
  local now = wire.ChartSnapshot{ visits = visits, causes = causes, history = run.more.history }
  -- A copy, as the chart may move on before its notes are written.
  return cmsgpack.unpack(cmsgpack.pack(now))
end

-- A note that replay can start from: "started", "migrated", "snapshot" or "landmark". A caller that
-- has the state at hand gives it.
function timeline.snapshot(run, tag, state, open_keys)
  if not state then
    open_keys = {}
    state = use("documents").state(run, false, open_keys)
  end
  local resting = run.status == "waiting"
  local note = { tag, run.definition, run.state_name, run.visit, state, open_keys, resting }
  if run.writes.cause or not run.new then
    note[8], note[9] = cause_of(run, "cause")
  end
  if run.more.leaves then
    note[8], note[9], note[10] = note[8] or "", note[9] or {}, chart_snapshot(run)
  end
  timeline.note(run, note, (tag == "snapshot" or tag == "landmark") and 0 or 1)
end

-- Only a large state has a `snapshot_gap`.
local function outweighs(run, state_bytes)
  local appended = math.min(run.more.appended or 0, state_bytes)
  local gap = GAP_A_BYTE * (state_bytes - appended) + GAP_AN_APPENDED_BYTE * appended
  run.more.snapshot_gap = GAP_A_BYTE * state_bytes > LEAST_SNAPSHOT_GAP and gap or nil
  run.more.room = run.more.snapshot_gap and run.more.room
  return run.weight > gap
end

function timeline.dropped(run)
  return run.more.dropped or { records = 0, events = 0, chunks = 0 }
end

local function push(run)
  local record = cmsgpack.pack({ run.saved_events, batch.now, run.snapshot, run.notes })
  redis.call("RPUSH", batch.prefix .. NAMES.timeline .. run.id, record)
  run.records = run.records + 1
  run.notes, run.saved_events = {}, run.events
  if run.records % LIMITS.records_a_checkpoint == 0 then
    timeline.snapshot(run, "landmark", {}, {})
    push(run)
  end
  return #record
end

-- For a run with no notes pending.
function timeline.write_snapshot(run, state, open_keys)
  run.snapshot, run.weight = run.records, 0
  timeline.snapshot(run, "snapshot", state, open_keys)
  push(run)
end

-- `weight` is the bytes written since the last snapshot. The state is measured only when that
-- passes the gap for its last known size, so snapshots cost a constant share of all writes.
function timeline.commit(run)
  run.weight = run.weight + push(run)
  local due = run.weight > (run.more.snapshot_gap or LEAST_SNAPSHOT_GAP)
  -- The state is at least as large as what this commit writes, which may decide it unread.
  if due and outweighs(run, use("data").written_bytes(run)) then
    local documents, open_keys = use("documents"), {}
    local state = documents.state(run, false, open_keys)
    if outweighs(run, documents.bytes(state)) then
      timeline.write_snapshot(run, state, open_keys)
    end
  end
end

return timeline
