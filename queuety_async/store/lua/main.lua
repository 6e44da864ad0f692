-- Run one batch of operations for one shard.
--
-- KEYS   as many of the shard's fixed keys as the operations reach, then the keys of the runs and
--        lanes that the batch names
-- ARGV   the header (see batch.lua), then one packed call each: {operation, arguments...}
-- Reply  a packed {now, stored, rolled_back, news}, then for each call its packed
--        result, or a one-element array with the error that it raised
--        The reply ends once it is large, and the calls that it leaves out have not run.
-- Retry  safe: a resend gets the remembered results, and only repeatable calls run again
--
-- An operation is a function, or a table {run, expand, packed}. `run` returns its result, and
-- true as a second value if running it again is harmless. `expand` adds bulky data to the
-- result, which is then read again and not remembered. `packed` says that it packs by itself.
local batch = use("batch")
if batch.refusal then
  return redis.error_reply(batch.refusal)
end

-- The start of a refusal by stubs.lua. It is remembered, so that no late copy runs the call.
local ABSENT = "\193"
local remembered = {}
local stored = false

local function perform(number, _, name, ...)
  local operation = use(name)
  local plain = type(operation) == "function"
  local earlier = batch.earlier and batch.earlier[number]
  local result, repeatable, packed
  if earlier then
    packed = earlier
  else
    result, repeatable = (plain and operation or operation.run)(...)
    packed = not plain and operation.packed and result or cmsgpack.pack(result)
  end
  if not repeatable then
    remembered[number], stored = packed, true
  end
  if not plain and operation.expand and string.sub(packed, 1, 1) ~= ABSENT then
    return cmsgpack.pack(operation.expand(result or cmsgpack.unpack(packed)))
  end
  return packed
end

local function flush(name)
  if used[name] then
    used[name].flush()
  end
end

if batch.rolled_back and not batch.earlier then
  use("leases").revoke_sender(batch.sender)
end
local reply, bytes, last = { "" }, 0, math.min(batch.earlier_last or #ARGV, #ARGV - 1)
for number = 1, last do
  -- Skipping the array's one-byte header gives its values without building a table.
  local succeeded, result = pcall(perform, number, cmsgpack.unpack_limit(ARGV[number + 1], 15, 1))
  if not succeeded and type(result) == "string" and string.sub(result, 1, 1) == ABSENT then
    succeeded, remembered[number], stored = true, result, true
  end
  reply[number + 1] = succeeded and result or { type(result) == "table" and result.err or result }
  bytes = bytes + #reply[number + 1]
  -- Any other copy of this batch must end at the same call.
  if bytes > LIMITS.reply_bytes and number < last and not batch.earlier then
    last, stored = number, true
    break
  end
end

-- These modules hold their writes back, and each may add to those of the ones after it.
flush("jobs")
flush("waiters")
flush("budgets")
flush("claimed")
flush("index")
flush("counts")
flush("hints")

stored = batch.writes and (stored or batch.rolled_back)
if stored then
  batch.remember(remembered, last)
end
reply[1] = cmsgpack.pack({ batch.now, stored, batch.rolled_back, batch.news })
return reply
