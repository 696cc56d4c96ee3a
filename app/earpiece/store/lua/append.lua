-- Adds a lane's batch to its run, skipping what is there already. Returns {stamp, mark}.
-- Adds nothing if the sender is wrong about the run's last deletion, or if Redis is behind the
-- mark that the sender last saw: the batch would then leave a gap.
local entries, state = KEYS[1], KEYS[2]
local known_stamp, lane, known_mark = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local number, newest, lines = tonumber(ARGV[4]), ARGV[5], ARGV[6]

local stamp = redis.call('HGET', state, 'deleted') or '0'
if redis.call('EXISTS', entries) == 0 then
  -- Marks mean nothing without their stream, which an eviction policy may have taken.
  redis.call('DEL', state)
  if stamp ~= '0' then redis.call('HSET', state, 'deleted', stamp) end
end

local mark = tonumber(redis.call('HGET', state, 'mark:' .. lane) or 0)
if tonumber(stamp) ~= known_stamp or mark < known_mark then return {stamp, mark} end

for line in string.gmatch(lines, '[^\n]+') do
  if number > mark then
    redis.call('XADD', entries, '*', 'lane', lane, 'number', number, 'json', line)
    mark = number
  end
  number = number + 1
end
redis.call('HSET', state, 'mark:' .. lane, mark)
if tonumber(newest) > tonumber(redis.call('HGET', state, 'updated') or 0) then
  redis.call('HSET', state, 'updated', newest)
end
return {stamp, mark}
