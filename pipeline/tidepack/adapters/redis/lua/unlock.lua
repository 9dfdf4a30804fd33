-- ARGV: lease, token. A lease that ran out may be another's by now.
local key = prefix .. 'lease:' .. ARGV[3]
if redis.call('GET', key) == ARGV[4] then redis.call('DEL', key) end
