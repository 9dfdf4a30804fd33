-- ARGV: where the bill must end now ('' if it is empty), its new end, then resolution, periods to keep, start, value.
if tonumber(redis.call('GET', prefix .. 'bill:end') or '') ~= tonumber(ARGV[3]) then return 0 end
for i = 5, #ARGV, 4 do
  local key = prefix .. 'bill:' .. ARGV[i]
  redis.call('ZREMRANGEBYSCORE', key, ARGV[i + 2], ARGV[i + 2])
  redis.call('ZADD', key, ARGV[i + 2], ARGV[i + 3])
  redis.call('ZREMRANGEBYRANK', key, 0, -tonumber(ARGV[i + 1]) - 1)
end
redis.call('SET', prefix .. 'bill:end', ARGV[4])
return 1
