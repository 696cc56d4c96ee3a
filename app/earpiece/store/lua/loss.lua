-- Notes a loss on its run, unless the run has been deleted since the given stamp.
local state, stamp, field, loss = KEYS[2], ARGV[1], ARGV[2], ARGV[3]
if (redis.call('HGET', state, 'deleted') or '0') == stamp then
  redis.call('HSET', state, field, loss)
end
