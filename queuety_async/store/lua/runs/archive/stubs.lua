-- An archived run's stub: its hash without the state and the cause, but with the indexed keys. The
-- field "stub" is {name, digest, bytes, restored}: its object, and how many pieces are back.
--
-- Operations need not know. Once one has read a stub, commands on that run's keys come here. What
-- the stub lacks is answered from the parts that the caller has lent (read_archived.lua), or else
-- the operation is refused before it writes. Its result is then REFUSAL and an `Absent` in JSON.
local batch, parts = use("batch"), use("parts")
local stubs = { REFUSAL = "\193", loans = {} }
local server = redis
local guarded = {}

function stubs.keeps(run, field)
  local state_key = string.match(field, '^%d*(".*)')
  if state_key then
    return run.indexed[state_key]
  end
  return string.sub(field, 1, #"cause") ~= "cause" and field ~= "edits"
end

-- `runs` is runs.lua, which calls this file.
function stubs.note_indexed(run, runs)
  run.indexed = {}
  for _, key in ipairs(runs.row(run).index_by or {}) do
    run.indexed[key] = true
  end
end

-- The {field, value, ...} of the run's hash that its stub has.
function stubs.fields(run)
  local flat = {}
  for _, field in ipairs(server.call("HKEYS", run.key)) do
    if stubs.keeps(run, field) then
      flat[#flat + 1] = field
      flat[#flat + 1] = server.call("HGET", run.key, field)
    end
  end
  return flat
end

-- Whether effects wait for the run (waking.lua).
function stubs.has_held(run)
  return server.call("HEXISTS", run.key, "held") == 1
end

-- With no `part` to be lent, the run must come back.
function stubs.absent(run, part)
  local stub = run.stub or {}
  return {
    run_id = run.id, archive = batch.archive, name = stub.name, digest = stub.digest,
    bytes = stub.bytes, part = not stubs.has_held(run) and part or nil,
  }
end

function stubs.refuse(run, part)
  error(stubs.REFUSAL .. cjson.encode(stubs.absent(run, part)), 0)
end

local function lent(run, part)
  return (stubs.loans[run.id .. "/" .. run.stub.name] or {})[part] or stubs.refuse(run, part)
end

local commands = {}

function commands.HGET(run, part, field)
  if part == 1 and stubs.keeps(run, field) then
    return server.call("HGET", run.key, field)
  end
  local flat = lent(run, part)
  if not flat.by_field then
    flat.by_field = {}
    for position = 1, #flat, 2 do
      flat.by_field[flat[position]] = flat[position + 1]
    end
  end
  return flat.by_field[field] or false
end

function commands.HMGET(run, part, ...)
  local values = { ... }
  for position, field in ipairs(values) do
    values[position] = commands.HGET(run, part, field)
  end
  return values
end

function commands.HEXISTS(run, part, field)
  return commands.HGET(run, part, field) and 1 or 0
end

local function slice(values, first, last, step)
  local found = {}
  for position = first, math.min(last, #values), step do
    found[#found + 1] = values[position]
  end
  return found
end

function commands.HGETALL(run, part)
  return slice(lent(run, part), 1, math.huge, 1)
end

function commands.HKEYS(run, part)
  return slice(lent(run, part), 1, math.huge, 2)
end

function commands.LLEN(run, part)
  return #lent(run, part)
end

function commands.LRANGE(run, part, first, last)
  local list = lent(run, part)
  first, last = first < 0 and first + #list or first, last < 0 and last + #list or last
  return slice(list, math.max(0, first) + 1, last + 1, 1)
end

function commands.LINDEX(run, part, place)
  return commands.LRANGE(run, part, place, place)[1] or false
end

-- From now on the run's keys are as Redis has them.
function stubs.release(id)
  for part = 1, #parts do
    guarded[parts.key(id, part)] = nil
  end
end

local function call(command, ...)
  local guard = guarded[... or ""]
  if guard and command == "UNLINK" then
    stubs.release(guard.run.id)
  elseif guard and not (guard.part == 1 and (command == "HSET" or command == "HDEL")) then
    -- resting.lua has checked what a save writes to the stub.
    return (commands[command] or stubs.refuse(guard.run))(guard.run, guard.part, select(2, ...))
  end
  return server.call(command, ...)
end

function stubs.guard(run, packed, runs)
  local name, digest, bytes, restored = cmsgpack.unpack(packed)
  run.stub = { name = name, digest = digest, bytes = bytes, restored = restored }
  stubs.note_indexed(run, runs)
  for part = 1, #parts do
    guarded[parts.key(run.id, part)] = { run = run, part = part }
  end
  if redis == server then
    redis = setmetatable({ call = call }, { __index = server }) -- luacheck: ignore
  end
end

function stubs.write(run, stub)
  local packed = cmsgpack.pack(stub.name, stub.digest, stub.bytes, stub.restored)
  server.call("HSET", run.key, "stub", packed)
end

-- Count a stub that is made (`step` 1), or that goes (-1) and leaves its object to be collected.
function stubs.count(run, stub, step)
  use("counts").add("archive\nruns", step)
  use("counts").add("archive\nbytes", step * stub.bytes)
  if step < 0 then
    server.call("ZADD", keys.garbage, batch.microseconds, run.id .. "/" .. stub.name)
  end
end

return stubs
