-- What all operations of one script call share: the time and the sender.
--
-- `now` includes a test harness's offset; `real_now`, which leases use, does not.
-- `refusal` is set if the batch must not run. If it is a resend, `earlier` holds its results, and
-- `earlier_last` the number of the last call that ran.
-- `rolled_back` means that Redis has lost a write that it had confirmed to this sender.
-- `archive` is the identity of the namespace's archive, if it has one.
-- Only a batch that `writes` stores the layout, or anything of its sender.
local sender, layout, prefix, shard, sequence, confirmed, first_lane, writes =
  cmsgpack.unpack(ARGV[1])
local sender_field = "sender:" .. sender
local meta = redis.call("HMGET", keys.meta, "layout", "clock", sender_field, "archive", "moving")
local time = redis.call("TIME")
local real_microseconds = time[1] * 1000000 + time[2]
local real_now = math.floor(real_microseconds / 1000)
local offset = meta[2] and tonumber(meta[2]) or 0

local batch = {
  sender = sender,
  prefix = prefix,
  layout = layout,
  shard = shard,
  first_lane = first_lane,
  now = real_now + offset,
  real_now = real_now,
  microseconds = real_microseconds + offset * 1000,
  writes = writes,
  rolled_back = false,
  archive = meta[4],
}

-- An import shuts others out. An export only needs to know that nobody else has written.
if meta[5] and string.sub(sender, 1, #"mover") ~= "mover" then
  if meta[5] == "import" then
    batch.refusal = "IMPORTING"
  elseif writes then
    redis.call("HDEL", keys.meta, "moving")
  end
end

if meta[1] ~= layout then
  local format, shards = string.match(layout, "(%d+)/(%d+)")
  local stored_format, stored_shards = string.match(meta[1] or layout, "(%d+)/(%d+)")
  if stored_shards ~= shards or tonumber(stored_format) > tonumber(format) then
    batch.refusal = "LAYOUT " .. meta[1]
  elseif writes then
    redis.call("HSET", keys.meta, "layout", layout)
    if meta[1] then
      redis.call("HSETNX", keys.meta, "first_layout", meta[1])
    end
  end
end

local _, last_sequence = cmsgpack.unpack_one(meta[3] or "\0")
if sequence == last_sequence then
  local results, last, rolled_back = select(3, cmsgpack.unpack(meta[3]))
  batch.earlier, batch.earlier_last, batch.rolled_back = results, last, rolled_back or false
elseif sequence < last_sequence then
  batch.refusal = "OUTDATED this batch was delayed, and its resend has been answered"
elseif last_sequence < confirmed and writes then
  batch.rolled_back = true
end

-- Add to one of the lists in Python's `News`.
function batch.tell(list, item)
  batch.news = batch.news or {}
  batch.news[list] = batch.news[list] or {}
  table.insert(batch.news[list], item)
end

function batch.remember(results, last)
  local record = cmsgpack.pack(sequence, real_now, results, last, batch.rolled_back)
  redis.call("HSET", keys.meta, sender_field, record)
end

return batch
