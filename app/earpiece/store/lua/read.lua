-- Reads about `wanted` entries beyond `position`, less those that `seen` covers for their lane.
-- Returns {stamp, position, more, batches, seen, spans}. The position is empty if the given one is
-- gone. Each batch that was passed has a span: {lane, last, how many of it are returned, its id}.
local entries, state = KEYS[1], KEYS[2]
local position, wanted, seen = ARGV[1], tonumber(ARGV[2]), cjson.decode(ARGV[3])

local stamp = redis.call('HGET', state, 'deleted') or '0'
if position ~= '0-0' and #redis.call('XRANGE', entries, position, position) == 0 then
  return {stamp, '', 0, {}, '{}', {}}
end

local function without_first(count, lines)
  local cut = 0
  for _ = 1, count do cut = string.find(lines, '\n', cut + 1, true) end
  return cut == 0 and lines or string.sub(lines, cut + 1)
end

local pieces, spans = {}, {}
repeat
  local time, serial = string.match(position, '(%d+)-(%d+)')
  local batches = redis.call('XRANGE', entries, time .. '-' .. serial + 1, '+', 'COUNT', 10)
  for _, batch in ipairs(batches) do
    local fields = batch[2]
    local lane, first, last = fields[2], tonumber(fields[4]), tonumber(fields[6])
    local had = seen[lane] or 0
    spans[#spans + 1] = {lane, last, math.max(0, last - math.max(had, first - 1)), batch[1]}
    if last > had then
      pieces[#pieces + 1] = without_first(had - first + 1, fields[8])
      seen[lane] = last
    end
    position, wanted = batch[1], wanted - (last - first + 1)
  end
until #batches == 0 or wanted <= 0
return {stamp, position, wanted <= 0 and 1 or 0, pieces, cjson.encode(seen), spans}
