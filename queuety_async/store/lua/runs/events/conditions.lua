-- Evaluate a `when` condition on JSON scalars. A missing key is null.
local data = use("data")
local conditions = {}

local function is_number(json)
  return string.find(json, "^%-?%d") ~= nil
end

-- Returns a number with the sign of a - b. Integers too long for a double go by their digits.
local function difference(a, b)
  local x, y = tonumber(a), tonumber(b)
  if x ~= y then
    return x < y and -1 or 1
  end
  if a == b or math.abs(x) < 2 ^ 53 or string.find(a .. b, "[.eE]") then
    return 0
  end
  local larger = #a > #b or (#a == #b and a > b)
  return larger == (x > 0) and 1 or -1
end

local function compare(operator, actual, literal)
  if not (is_number(actual) and is_number(literal)) then
    return (operator == "==" and actual == literal) or (operator == "!=" and actual ~= literal)
  end
  local sign = difference(actual, literal)
  if sign == 0 then
    return operator == "==" or operator == "<=" or operator == ">="
  end
  return operator == "!=" or string.sub(operator, 1, 1) == (sign < 0 and "<" or ">")
end

local function member(payload, key)
  for position = 1, #payload, 2 do
    if payload[position] == key then
      return payload[position + 1]
    end
  end
end

function conditions.holds(tree, run, payload)
  local operator, holds = tree[1], conditions.holds
  if operator == "and" then
    return holds(tree[2], run, payload) and holds(tree[3], run, payload)
  elseif operator == "or" then
    return holds(tree[2], run, payload) or holds(tree[3], run, payload)
  elseif operator == "not" then
    return not holds(tree[2], run, payload)
  elseif operator == "in" then
    return use("runs").is_in(run, tree[2])
  end
  local source, key, literal = tree[2], tree[3], tree[4]
  local actual = source == "state" and "" or member(payload, key)
  if actual == "" then
    actual = data.scalar(run, key)
    -- That is only the start of a text that was added to.
    if run.more.texts and run.more.texts[key] and #literal >= #actual then
      actual = string.sub(use("documents").value(run, key), 2)
    end
  end
  return compare(operator, actual or "null", literal)
end

return conditions
