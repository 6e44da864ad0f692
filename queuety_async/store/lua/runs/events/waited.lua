-- The states that a run has waited in, which tell an early event from a late one.
--
-- `run.waited` is a string with a bit for each state's `number`.
local waited = {}
local MASKS = { [0] = 1, 2, 4, 8, 16, 32, 64, 128 }

local function bit_of(bits, number)
  local place, mask = (number - number % 8) / 8 + 1, MASKS[number % 8]
  local byte = string.byte(bits, place) or 0
  return byte % (2 * mask) >= mask, place, byte + mask
end

function waited.has(run, number)
  return (bit_of(run.waited, number))
end

function waited.mark(run, number)
  local is_set, place, byte = bit_of(run.waited, number)
  if not is_set then
    local long = run.waited .. string.rep("\0", place - #run.waited)
    run.waited = long:sub(1, place - 1) .. string.char(byte) .. long:sub(place + 1)
  end
end

-- The run has never waited in a state that takes the event, and no other is queued for it.
-- `run.more.awaited` has the events that it waited for before a migration, or its original did.
function waited.is_early(run, event)
  for _, number in ipairs(use("rows").takers(run.definition, event)) do
    if waited.has(run, number) then
      return false
    end
  end
  local awaited = run.more.awaited
  return not (awaited and awaited[event] or use("mailbox").queues(run)[event])
end

return waited
