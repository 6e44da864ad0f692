-- Run an operation that only looks at an archived run, with `pieces` of its object `name` at hand.
-- The parts `lent` are whole.
--
-- Reply  that of the operation in `call`, which is {name, arguments...}
local stubs = use("stubs")

local function run(name, lent, pieces, call)
  local loan = {}
  for _, part in ipairs(lent) do
    loan[part] = {}
  end
  for _, piece in ipairs(pieces) do
    local values, count = loan[piece[1]], #loan[piece[1]]
    for position, value in ipairs(piece[2]) do
      values[count + position] = value
    end
  end
  stubs.loans = { [name] = loan }
  local operation = use(call[1])
  local plain = type(operation) == "function"
  local result, repeatable = (plain and operation or operation.run)(unpack(call, 2, 15))
  return not plain and operation.packed and result or cmsgpack.pack(result), repeatable
end

return { run = run, packed = true }
