-- The time on the node that holds a run, and the stamp of the run's last deletion.
local now = redis.call('TIME')
return {now[1], now[2], redis.call('HGET', KEYS[2], 'deleted') or '0'}
