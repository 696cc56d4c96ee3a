-- Reads on from `position`, skipping entries whose number is not beyond `seen` for their lane.
-- Returns {stamp, position, more, lines, seen}. The position is empty if the given one is gone.
-- One string is many times cheaper for the client to parse than a reply of thousands of arrays.
local entries, state = KEYS[1], KEYS[2]
local position, count, seen = ARGV[1], tonumber(ARGV[2]), cjson.decode(ARGV[3])

local stamp = redis.call('HGET', state, 'deleted') or '0'
local found = redis.call('XRANGE', entries, position, '+', 'COUNT', count)
if position ~= '-' and (#found == 0 or found[1][1] ~= position) then
  return {stamp, '', 0, '', '{}'}
end

local lines, length = {}, 0
for index = 1, #found do
  local fields = found[index][2]
  local lane, number = fields[2], tonumber(fields[4])
  if number > (seen[lane] or 0) then
    seen[lane] = number
    length = length + 1
    lines[length] = fields[6]
  end
end
if #found > 0 then position = found[#found][1] end
return {stamp, position, #found == count and 1 or 0, table.concat(lines, '\n'), cjson.encode(seen)}
