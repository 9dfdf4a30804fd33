-- Put before each of the other scripts. ARGV[1] is the key prefix and ARGV[2] the length of the streams.
local prefix, length = ARGV[1], tonumber(ARGV[2])
local meta = prefix .. 'meta'
local position = tonumber(redis.call('HGET', meta, 'position') or 0)

-- A restarted or promoted server has a new id, whatever data it came up with.
local function server_id()
  return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
end

local function trusted_epoch()
  local found = redis.call('HMGET', meta, 'epoch', 'server')
  if found[2] == server_id() and redis.call('EXISTS', prefix .. 'heartbeat') == 1 then return found[1] end
  return ''
end

local function get(kind, key)
  return redis.call('HGET', prefix .. 'records:' .. kind, key) or ''
end

-- An empty value removes the record. Entries are numbered, so that a reader can tell when it has missed some.
local function put(kind, key, value)
  local id = string.format('%d', position + 1)
  redis.call('XADD', prefix .. 'changes', 'MAXLEN', '~', length, id .. '-0', kind .. ' ' .. key, value)
  redis.call('HSET', meta, 'position', id)
  position = position + 1
  if value == '' then
    redis.call('HDEL', prefix .. 'records:' .. kind, key)
  else
    redis.call('HSET', prefix .. 'records:' .. kind, key, value)
  end
end

-- A change is {kind, key, old value, new value, confirmation}.
local function make(change)
  put(change[1], change[2], change[4])
  if change[5] ~= '' then
    redis.call('XADD', prefix .. 'confirmations', 'MAXLEN', '~', length, '*', 'json', change[5])
  end
end

local function changes_from(first)
  local found = {}
  for i = first, #ARGV, 5 do found[#found + 1] = {ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4]} end
  return found
end
