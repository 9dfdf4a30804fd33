-- ARGV: the most entries to keep, the time up to which they have expired, then id, time, value.
local times, entries = prefix .. 'history:times', prefix .. 'history:entries'
for i = 5, #ARGV, 3 do
  local kept = redis.call('HGET', entries, ARGV[i])
  if not kept or string.sub(kept, 1, 1) == '?' then
    redis.call('HSET', entries, ARGV[i], ARGV[i + 2])
    redis.call('ZADD', times, ARGV[i + 1], ARGV[i])
  end
end
-- At most a page at a time, so that no caller waits long.
local surplus = math.max(redis.call('ZCARD', times) - tonumber(ARGV[3]), redis.call('ZCOUNT', times, '-inf', ARGV[4]))
if surplus > 0 then
  local oldest = redis.call('ZRANGE', times, 0, math.min(surplus, 1000) - 1)
  redis.call('HDEL', entries, unpack(oldest))
  redis.call('ZREM', times, unpack(oldest))
end
