-- Let a process that has read a large state read only what has changed since (state_cache.py).
--
-- Each save that changes such a state makes a new `run.more.edition`. The field "edits" has a line
-- for each recent one, and between two of them a line for each field that changed. An edition has
-- the time in it, so one that Redis has lost, or that another run of this id had, never recurs.
local editions = {}
local MOST_BYTES, STATE_FIELD = 2048, '^%d*"'

local function written(run)
  local fields = {}
  for field in pairs(run.writes) do
    fields[#fields + 1] = string.find(field, STATE_FIELD) and field or nil
  end
  return fields
end

-- For saving.lua.
function editions.follow(run, is_large)
  local more, edited = run.more, written(run)
  if run.stub then
    more.edition = not edited[1] and more.edition or nil
  elseif not is_large then
    more.edition, run.writes.edits = nil, false
  elseif edited[1] or run.new or not more.edition then
    local earlier = more.edition and not run.new and redis.call("HGET", run.key, "edits")
    more.edition = string.format("%x.%x", run.records, use("stamps").tick())
    edited[#edited + 1] = more.edition
    local edits = (earlier or "\n") .. table.concat(edited, "\n") .. "\n"
    run.writes.edits = string.sub(edits, (string.find(edits, "\n", -MOST_BYTES, true)))
  end
end

local function with_values(run, fields)
  local flat = {}
  for position, value in ipairs(use("many").read(run.key, fields)) do
    flat[2 * position - 1], flat[2 * position] = fields[position], value
  end
  return flat
end

-- Nil if that edition is not among the recent ones.
local function changed_since(run, known)
  if known == run.more.edition then
    return {}
  end
  local edits = known ~= "" and run.more.edition and redis.call("HGET", run.key, "edits") or ""
  local _, last = string.find(edits, "\n" .. known .. "\n", 1, true)
  local fields, seen = {}, {}
  for field in string.gmatch(last and string.sub(edits, last) or "", '\n(%d*"[^\n]*)') do
    fields[#fields + 1] = not seen[field] and field or nil
    seen[field] = true
  end
  return last and with_values(run, fields)
end

-- So that no call has to copy a long list, its segments but the last are left to read_segments.lua.
local function whole(run)
  local long, gaps, fields = {}, {}, {}
  for key, count in pairs(run.more.lists or {}) do
    if count > LIMITS.short_list_segments then
      long[key], gaps[#gaps + 1], fields[#fields + 1] = true, { key, count - 1 }, count .. key
    end
  end
  for _, field in ipairs(redis.call("HKEYS", run.key)) do
    if string.find(field, STATE_FIELD) and not long[string.match(field, '^%d+(".*)') or ""] then
      fields[#fields + 1] = field
    end
  end
  return with_values(run, fields), gaps
end

-- What Python's `StoredState` decodes, for a reader that has the edition `known`, or "" for none.
-- `run` is as it is saved. The writes to the state of a `changed` copy of it go along.
function editions.read(run, known, changed)
  local fields, gaps, unsaved = changed_since(run, known), {}, {}
  if not fields then
    known, fields, gaps = "", whole(run)
  end
  for position, field in ipairs(changed and written(changed) or {}) do
    unsaved[2 * position - 1], unsaved[2 * position] = field, changed.writes[field]
  end
  return wire.StoredState{
    edition = run.more.edition or "", since = known, fields = fields, gaps = gaps,
    generation = run.more.generation or 0, unsaved = unsaved,
  }
end

-- For a question: the state as a reader needs it that has the edition `known`. With none, it is
-- only named, if it is as saved, for a reader that happens to have it.
function editions.offer(run, known, saved)
  if known then
    return editions.read(saved(run.id), known, run)
  elseif run.more.edition and not written(run)[1] then
    return editions.read(run, run.more.edition)
  end
end

return editions
