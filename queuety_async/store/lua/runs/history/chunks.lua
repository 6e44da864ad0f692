-- A run's streamed chunks, in packs: Python's `ChunkPack`, of chunks that followed one another.
--
-- Full packs are in a list. The last is in the side hash until then, without the length of its
-- array of texts. In format 1, each element of the list is one chunk.
local batch, runs = use("batch"), use("runs")
local chunks = {}
local PACK_BYTES, START, MOST_PACKS = 2000, "\150", 512

local function key_of(run)
  return batch.prefix .. NAMES.chunks .. run.id
end

-- The events before a pack, its visit and attempt, the chunks before it, and its branch.
local function header(pack)
  return cmsgpack.unpack_limit(pack, 5, 1)
end

local function sealed(run, open)
  local texts_at, _, _, _, earlier = header(open)
  local count = struct.pack(">BI2", 0xdc, run.more.chunks - earlier)
  return string.sub(open, 1, texts_at) .. count .. string.sub(open, texts_at + 1)
end

-- Tokens are short, so a byte for each one's length is a fifth of a pack. Here a length is digits
-- to the base 11, two to a byte, where 10 adds ten and goes on. All the text follows a byte 127.
local function tightened(pack)
  if #pack > 2 * PACK_BYTES then
    return pack
  end
  local members, digits, bytes = cmsgpack.unpack(pack), {}, {}
  for _, text in ipairs(members[6]) do
    if type(text) ~= "string" then
      return pack
    end
    for rest = #text, 0, -10 do
      digits[#digits + 1] = math.min(rest, 10)
    end
  end
  for position = 1, #digits, 2 do
    bytes[#bytes + 1] = 11 * digits[position] + (digits[position + 1] or 10)
  end
  members[6] = string.char(unpack(bytes)) .. "\127" .. table.concat(members[6])
  local tight = cmsgpack.pack(members)
  return #tight < #pack and tight or pack
end

local function as_pack(element, place)
  if string.sub(element, 1, 1) == START then
    return element
  end
  local old = cmsgpack.unpack(element)
  return cmsgpack.pack({ old[1], old[2], old[3], place, old[5] or false, { old[4] } })
end

-- Move the last pack to the list, and return how many are there.
function chunks.close(run)
  local open = run.more.chunks and runs.side_get(run, "chunks")
  if open then
    runs.side_set(run, "chunks", false)
    return redis.call("RPUSH", key_of(run), tightened(sealed(run, open)))
  end
  return redis.call("LLEN", key_of(run))
end

-- The chunk is text, or {kind, JSON}.
function chunks.add(run, attempt, chunk)
  local action = attempt.action or run
  local open, count = runs.side_get(run, "chunks"), run.more.chunks or 0
  local added = cmsgpack.pack(chunk)
  if open then
    local _, events, visit, number, _, branch = header(open)
    local follows = events == run.events and visit == action.visit and number == attempt.number
    if not (follows and branch == (attempt.branch or false) and #open + #added <= PACK_BYTES) then
      chunks.close(run)
      open = nil
    end
  end
  open = open or START
    .. cmsgpack.pack(run.events, action.visit, attempt.number, count, attempt.branch or false)
  runs.side_set(run, "chunks", open .. added)
  run.more.chunks = count + 1
end

-- The number of packs, and a function from a place among them to the pack.
local function packs_of(run)
  local listed = run.more.chunks and redis.call("LLEN", key_of(run)) or 0
  local open = run.more.chunks and runs.side_get(run, "chunks")
  return listed + (open and 1 or 0), function(place)
    return place == listed and sealed(run, open)
      or as_pack(redis.call("LINDEX", key_of(run), place), place)
  end, listed
end

-- How many packs have less than `limit` as this member of their header. Often it is all.
local function count_below(count, pack_at, member, limit)
  local function is_below(place)
    return select(member + 1, header(pack_at(place))) < limit
  end
  return count > 0 and is_below(count - 1) and count or use("sequences").bisect(count, is_below)
end

-- The number of chunks that have fewer than `event` events before them.
function chunks.count_before(run, event)
  local count, pack_at = packs_of(run)
  local place = count_below(count, pack_at, 1, event)
  return place == count and (run.more.chunks or 0) or (select(5, header(pack_at(place))))
end

-- A bounded page of packs, from the one that has the chunk which follows the first `skipped`.
function chunks.page(run, skipped)
  skipped = math.max(skipped, use("timeline").dropped(run).chunks)
  if skipped >= (run.more.chunks or 0) then
    return {}
  end
  local count, pack_at, listed = packs_of(run)
  local first = count_below(count, pack_at, 4, skipped + 1) - 1
  local page = use("sequences").page(key_of(run), first, math.min(listed, first + MOST_PACKS))
  for position, element in ipairs(page) do
    page[position] = as_pack(element, first + position - 1)
  end
  page[#page + 1] = first + #page == listed and count > listed and pack_at(listed) or nil
  return page
end

return chunks
