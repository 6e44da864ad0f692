-- Run an operation that only looks at an archived run, with `pieces` of its `object` at hand.
-- That is "run id/name". The parts `lent` are whole.
--
-- Reply  that of the operation in `call`, which is {name, arguments...}
local stubs = use("stubs")

local function run(object, lent, pieces, call)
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
  stubs.loans = { [object] = loan }
  local operation = use(call[1])
  local plain = type(operation) == "function"
  local succeeded, result, repeatable =
    pcall(plain and operation or operation.run, unpack(call, 2, 15))
  stubs.loans = {}
  if not succeeded then
    error(result, 0)
  end
  return not plain and operation.packed and result or cmsgpack.pack(result), repeatable
end

return { run = run, packed = true }
