-- Bring an archived run back: write the `pieces` of its object `name` that follow the first `done`
-- of `total`. After the last, fire its timers and apply the effects that were held for it.
--
-- Any number of callers may do so at once, and if they all stop, a worker goes on. With no `name`,
-- an archived run is refused (stubs.lua), which tells the caller what to fetch.
--
-- Reply  how many pieces are back, while it is to be called again; then nil
local batch, parts, runs, stubs = use("batch"), use("parts"), use("runs"), use("stubs")
local EFFECTS_A_CALL, UNFINISHED_MICROSECONDS = 200, 30e6

-- The stub's own fields may have changed since the object was made.
local function not_kept(run, flat)
  local others = {}
  for position = 1, #flat, 2 do
    if not stubs.keeps(run, flat[position]) then
      others[#others + 1] = flat[position]
      others[#others + 1] = flat[position + 1]
    end
  end
  return others
end

local function write(run, done, pieces)
  local stub = run.stub
  stubs.release(run.id)
  if stub.restored == done then
    for _, piece in ipairs(pieces) do
      parts.write(run.id, piece[1], piece[1] == 1 and not_kept(run, piece[2]) or piece[2])
    end
    stub.restored = done + #pieces
    stubs.write(run, stub)
  end
end

local function unfinished(id, done)
  redis.call("ZADD", keys.waking, batch.microseconds + UNFINISHED_MICROSECONDS, id)
  return done
end

return function(id, name, done, pieces, total)
  local run = runs.read(id)
  local stub = run and run.stub
  if stub and not name then
    stubs.refuse(run)
  elseif stub and stub.name ~= name then
    return nil
  elseif stub then
    write(run, done, pieces)
    if stub.restored < total then
      return unfinished(id, stub.restored)
    end
    redis.call("HDEL", run.key, "stub")
    stubs.count(run, stub, -1)
  end
  if run then
    run = use("saving").load(id)
    -- Its timer may have been taken.
    run.saved_due = run.saved_due and 0
    use("commits").make(run)
    if use("waking").release(id, EFFECTS_A_CALL, use("effects").apply) then
      return unfinished(id, total or 0)
    end
  end
  redis.call("ZREM", keys.waking, id)
  return nil
end
