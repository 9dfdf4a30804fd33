-- ARGV: the caller's lease, its snapshot's position, and the names that it wants, as JSON ('' only asks).
-- Returns the other holders' lists, and the names that commits have written since that position.
local shares, others = prefix .. 'shares', {}
local found = redis.call('HGETALL', shares)
for i = 1, #found, 2 do
  if found[i] == ARGV[3] or redis.call('EXISTS', prefix .. 'lease:' .. found[i]) == 0 then
    redis.call('HDEL', shares, found[i])
  else
    others[#others + 1] = found[i + 1]
  end
end
local left = redis.call('PTTL', prefix .. 'lease:' .. ARGV[3])
if ARGV[5] ~= '' and left > 0 then
  redis.call('HSET', shares, ARGV[3], ARGV[5])
  redis.call('PEXPIRE', shares, math.max(left, redis.call('PTTL', shares)))
end
return {others, redis.call('ZRANGEBYSCORE', prefix .. 'touched', '(' .. ARGV[4], '+inf')}
