#!lua flags=no-writes
-- Find what the main script would be denied, without running any of it. This is a script of its
-- own, so that it works where that one cannot.
--
-- KEYS   the shard's meta
-- ARGV   the workers' channel, a client's channel, then a key of each kind
-- Reply  three lists of what is lacking: commands and libraries, keys, and ways to publish
local key = KEYS[1]
-- Each command with arguments of the right shape, in which K is the key.
local COMMANDS = [[
  TIME, EXISTS K, DEL K, UNLINK K,
  HGET K 0, HMGET K 0, HGETALL K, HKEYS K, HLEN K, HSCAN K 0, HEXISTS K 0,
  HSET K 0 0, HSETNX K 0 0, HINCRBY K 0 0, HDEL K 0,
  RPUSH K 0, LINDEX K 0, LRANGE K 0 0, LLEN K,
  SADD K 0, SREM K 0, SMEMBERS K, SMISMEMBER K 0,
  ZADD K 0 0, ZREM K 0, ZSCORE K 0, ZRANGE K 0 0, ZLEXCOUNT K 0 0,
  XADD K 0 0 0, XLEN K, XRANGE K 0 0, XREADGROUP GROUP 0 0 STREAMS K 0, XPENDING K 0,
  XCLAIM K 0 0 0 0, XACK K 0 0, XDEL K 0, XTRIM K MINID 0,
  XGROUP CREATE K 0 0, XGROUP DELCONSUMER K 0 0,
]]

local function lacks(...)
  -- A server that cannot be asked is trusted. Asking about an unknown command raises.
  if not redis.acl_check_cmd then
    return false
  end
  local known, allowed = pcall(redis.acl_check_cmd, ...)
  return not (known and allowed)
end

local commands, denied_keys, publishing = {}, {}, {}
for command in string.gmatch(COMMANDS, "(%u[^,]*),") do
  local words = {}
  for word in string.gmatch(command, "%S+") do
    words[#words + 1] = word == "K" and key or word
  end
  if lacks(unpack(words)) then
    commands[#commands + 1] = string.match(command, "^XGROUP %u+") or words[1]
  end
end

local has_library, has_function = pcall(function()
  return cmsgpack.unpack_limit
end)
if not (has_library and has_function) then
  commands[#commands + 1] = "cmsgpack"
end

-- With these denied, every key would seem to be.
if not lacks("HGET", key, "0") and not lacks("HSET", key, "0", "0") then
  for place = 3, #ARGV do
    if lacks("HGET", ARGV[place], "0") or lacks("HSET", ARGV[place], "0", "0") then
      denied_keys[#denied_keys + 1] = ARGV[place]
    end
  end
end

for _, command in ipairs({ "SPUBLISH", "PUBLISH" }) do
  if lacks(command, ARGV[1], "") or lacks(command, ARGV[2], "") then
    publishing[#publishing + 1] = command
  end
end
return { commands, denied_keys, publishing }
