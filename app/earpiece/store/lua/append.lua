-- Adds a lane's batch to its run, if it is just what comes next. Returns {stamp, mark}, from which
-- the sender learns of a deletion, of what is here already, or that Redis has fallen behind.
local entries, state = KEYS[1], KEYS[2]
local known_stamp, lane, known_mark = ARGV[1], ARGV[2], tonumber(ARGV[3])
local first, last, newest, lines = ARGV[4], ARGV[5], ARGV[6], ARGV[7]

local stamp = redis.call('HGET', state, 'deleted') or '0'
-- Marks mean nothing without their stream, which an eviction policy may have taken.
local is_new = redis.call('EXISTS', entries) == 0
local mark = is_new and 0 or tonumber(redis.call('HGET', state, 'mark:' .. lane) or 0)
if stamp ~= known_stamp or mark < known_mark or mark >= tonumber(first) then
  return {stamp, mark}
end

-- This comes first because a Redis that is out of memory refuses only a script's first write.
redis.call('XADD', entries, '*', 'lane', lane, 'first', first, 'last', last, 'lines', lines)
if is_new then
  for _, field in ipairs(redis.call('HKEYS', state)) do
    if string.sub(field, 1, 5) ~= 'loss:' then redis.call('HDEL', state, field) end
  end
end
local updated = redis.call('HGET', state, 'updated') or '0'
if tonumber(newest) > tonumber(updated) then updated = newest end
redis.call('HSET', state, 'mark:' .. lane, last, 'updated', updated, 'deleted', stamp)
return {stamp, tonumber(last)}
