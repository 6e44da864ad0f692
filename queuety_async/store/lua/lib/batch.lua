-- What all operations of one script call share: the time, the sender and buffered writes.
--
-- `now` includes a test harness's offset; `real_now`, which leases use, does not.
-- `refusal` is set if the batch must not run. `earlier` holds its results if it is a resend.
-- `rolled_back` means that Redis has lost a write that it had confirmed to this sender.
local sender, layout, prefix, shard, sequence, confirmed, first_lane = cmsgpack.unpack(ARGV[1])
local sender_field = "sender:" .. sender
local meta = redis.call("HMGET", keys.meta, "layout", "clock", sender_field)
local time = redis.call("TIME")
local real_microseconds = time[1] * 1000000 + time[2]
local real_now = math.floor(real_microseconds / 1000)
local offset = meta[2] and tonumber(meta[2]) or 0

local batch = {
  sender = sender,
  prefix = prefix,
  shard = shard,
  now = real_now + offset,
  real_now = real_now,
  rolled_back = false,
  undeclared = {},
}

if not meta[1] then
  redis.call("HSET", keys.meta, "layout", layout)
elseif meta[1] ~= layout then
  batch.refusal = "LAYOUT " .. meta[1]
end

local last_sequence, _, last_results = 0, nil, nil
if meta[3] then
  last_sequence, _, last_results = cmsgpack.unpack(meta[3])
end
if sequence == last_sequence then
  batch.earlier = last_results
elseif sequence < last_sequence then
  batch.refusal = "OUTDATED this batch was delayed, and its resend has been answered"
elseif last_sequence < confirmed then
  batch.rolled_back = true
end

function batch.remember(results)
  redis.call("HSET", keys.meta, sender_field, cmsgpack.pack(sequence, real_now, results))
end

local ticks = real_microseconds + offset * 1000

-- Microseconds that rise with each call, to keep the order of things made in one batch.
function batch.tick()
  ticks = ticks + 1
  return ticks
end

function batch.stamp()
  return string.format("%016d", batch.tick())
end

local declared

-- Only a run's definition knows its lanes, so the sender may not have declared this one.
function batch.declares(lane_key)
  if not declared then
    declared = {}
    for position = first_lane, #KEYS do
      declared[KEYS[position]] = true
    end
  end
  return declared[lane_key]
end

local closers = { {}, {}, {} }

-- Buffered writes are flushed in three phases, since an earlier one may feed a later one.
batch.DECIDE, batch.WRITE, batch.NOTIFY = 1, 2, 3

function batch.on_close(phase, flush)
  closers[phase][#closers[phase] + 1] = flush
end

function batch.close()
  for _, phase in ipairs(closers) do
    for _, flush in ipairs(phase) do
      flush()
    end
  end
end

return batch
