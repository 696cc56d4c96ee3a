-- A key's rate limit: grants up to `wanted` requests. Returns {granted, seconds to wait}.
-- The list holds, oldest first, each second's count with the time of its last request.
local key, per_minute, wanted = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

local stored, seconds, used = redis.call('GET', key), {}, 0
for _, second in ipairs(stored and cmsgpack.unpack(stored) or {}) do
  if second[1] > now - 60 then
    seconds[#seconds + 1] = second
    used = used + second[2]
  end
end

local granted = math.max(0, math.min(wanted, per_minute - used))
if granted > 0 then
  local last = seconds[#seconds]
  if last and math.floor(last[1]) == math.floor(now) then
    seconds[#seconds] = {now, last[2] + granted}
  else
    seconds[#seconds + 1] = {now, granted}
  end
  redis.call('SET', key, cmsgpack.pack(seconds), 'EX', 61)
end
return {granted, tostring(math.min(60, math.max(0.001, seconds[1][1] + 60 - now)))}
