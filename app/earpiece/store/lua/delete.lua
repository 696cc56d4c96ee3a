-- Empties a run and leaves the deletion's stamp, unless it has that stamp or a later one, or has
-- had an entry since `idle_since`. Returns 1 if it did.
local entries, state = KEYS[1], KEYS[2]
local stamp, idle_since = ARGV[1], tonumber(ARGV[2])

local known = redis.call('HMGET', state, 'deleted', 'updated')
if tonumber(known[1] or 0) >= tonumber(stamp) then return 0 end
if idle_since and tonumber(known[2] or 0) >= idle_since then return 0 end

redis.call('UNLINK', entries, state)
redis.call('HSET', state, 'deleted', stamp)
return 1
