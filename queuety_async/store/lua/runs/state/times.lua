-- Read the duration or moment in a key that a timer names. Any commit may write such a key, with no
-- Python at hand. Each function returns a false value for JSON that is no such thing.
local times = {}
local DAYS_TO_1970 = 719468
local LONGEST_MS = 36500 * 86400000
local SECONDS_IN = { Y = 365 * 86400, D = 86400, H = 3600, M = 60, S = 1 }

-- The ISO 8601 text that msgspec or Pydantic writes for a timedelta. Neither writes months.
local function period_seconds(json)
  local sign, days, time = string.match(json, '^"(%-?)P([%dYD]*)T?([%d.HMS]*)"$')
  if not sign or (time ~= "" and not string.find(json, "T")) then
    return nil
  end
  local seconds = 0
  local rest, parts = string.gsub(days .. time, "(%d+%.?%d*)(%u)", function(n, unit)
    seconds = seconds + n * SECONDS_IN[unit]
    return ""
  end)
  return parts > 0 and rest == "" and (sign == "" and seconds or -seconds)
end

function times.duration_ms(json)
  local seconds = tonumber(json) or period_seconds(json)
  return seconds and seconds * 1000 <= LONGEST_MS and math.max(1, math.ceil(seconds * 1000))
end

-- The time in RFC 3339 text that has a zone, as msgspec or Pydantic writes a datetime.
function times.moment_ms(json)
  local year, month, day, hour, minute, second, zone =
    string.match(json, '^"(%d%d%d%d)%-(%d%d)%-(%d%d)[Tt ](%d%d):(%d%d):(%d%d%.?%d*)(.*)"$')
  local sign, hours, minutes = string.match(zone or "", "^([+-])(%d%d):?(%d%d)$")
  if not (sign or zone == "Z" or zone == "z") then
    return nil
  end
  -- Counting years from March puts the leap day last.
  local function days_to(months)
    local years = math.floor((12 * year + months - 3) / 12)
    return 365 * years + math.floor(years / 4) - math.floor(years / 100) + math.floor(years / 400)
      + math.floor((153 * ((months - 3) % 12) + 2) / 5) - DAYS_TO_1970
  end
  local days, offset = days_to(month) + day - 1, sign and (sign .. 1) * (60 * hours + minutes) or 0
  local exists = month >= "01" and month <= "12" and day >= "01" and days < days_to(month + 1)
  local whole_minutes = (days * 24 + hour) * 60 + minute - offset
  return exists and hour < "24" and minute < "60" and second < "60"
    and math.max(1, whole_minutes * 60000 + math.ceil(second * 1000 - 0.0001))
end

return times
