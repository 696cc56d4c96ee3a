-- Stores a journal's heartbeat, behind the time of its arrival.
local now = redis.call('TIME')
redis.call('HSET', KEYS[1], ARGV[1], string.format('%d.%06d %s', now[1], now[2], ARGV[2]))
