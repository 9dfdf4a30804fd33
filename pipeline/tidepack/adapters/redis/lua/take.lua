-- ARGV: bucket, burst, refill a second, amount. Returns the seconds until there is enough, as text.
local key, burst, refill, amount = prefix .. 'bucket:' .. ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local found = redis.call('HMGET', key, 'tokens', 'time')
local tokens = math.min(burst, (tonumber(found[1]) or burst) + math.max(now - (tonumber(found[2]) or now), 0) * refill)
if tokens < amount then return tostring((amount - tokens) / refill) end
redis.call('HSET', key, 'tokens', tokens - amount, 'time', string.format('%.6f', now))
redis.call('PEXPIRE', key, math.ceil(burst / refill * 1000))
return '0'
