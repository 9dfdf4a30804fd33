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

-- A large write is also kept as one page, so that handing it to each worker costs Redis a copy and not a loop.
-- Release 0.1.0 writes no pages and would leave them behind at a rebuild, so the key names its epoch and expires.
local SMALLEST_PAGE, PAGED_CHANGES, PAGE_MILLISECONDS = 16, 20000, 30000
-- Lua copies and hashes every string that it is given. So a large page is kept apart, and workers fetch it themselves.
local LARGE_PAGE_BYTES = 16384

local function pages_key(epoch)
  return prefix .. 'pages:' .. epoch
end

-- Redis would write a large round number with an exponent.
local function text(number)
  return string.format('%d', number)
end

-- The functions below take records as three lists, since a table for each would double a commit's time.
local function new_records()
  return {kinds = {}, keys = {}, values = {}}
end

local function append(records, kind, key, value)
  local last = #records.keys + 1
  records.kinds[last], records.keys[last], records.values[last] = kind, key, value
end

-- Neighbours of one kind and value, such as the pods that are planned on one node, form a run that has the value once.
-- Returns a MessagePack header, and the runs' values joined. cmsgpack cannot write binary values.
local function page_of(records)
  local all_kinds, all_values = records.kinds, records.values
  local kinds, ends, sizes, values, runs = {}, {}, {}, {}, 0
  for i = 1, #all_kinds do
    if all_values[i] ~= values[runs] or all_kinds[i] ~= kinds[runs] then
      runs = runs + 1
      kinds[runs], sizes[runs], values[runs] = all_kinds[i], #all_values[i], all_values[i]
    end
    ends[runs] = i
  end
  return cmsgpack.pack({records.keys, kinds, ends, sizes}), table.concat(values)
end

-- Calls `action` with the first and last index of each stretch of one kind that one command can take.
local function by_kind(records, action)
  local kinds, first = records.kinds, 1
  for i = 1, #kinds do
    if kinds[i + 1] ~= kinds[i] or i - first == 999 then
      action(prefix .. 'records:' .. kinds[i], first, i)
      first = i + 1
    end
  end
end

local function get_all(records)
  local found = {}
  by_kind(records, function(hash, first, last)
    for i, value in ipairs(redis.call('HMGET', hash, unpack(records.keys, first, last))) do
      found[first + i - 1] = value or ''
    end
  end)
  return found
end

-- An empty value removes the record. Entries are numbered, so that a reader can tell when it has missed some.
local function put_all(records)
  local kinds, keys, values = records.kinds, records.keys, records.values
  if #keys == 0 then return end
  local call, changes, before = redis.call, prefix .. 'changes', position
  for i = 1, #keys do call('XADD', changes, text(before + i), kinds[i] .. ' ' .. keys[i], values[i]) end
  position = before + #keys
  call('HSET', meta, 'position', text(position))
  call('XTRIM', changes, 'MAXLEN', '~', length)
  by_kind(records, function(hash, first, last)
    local seen, set, removed = {}, {}, {}
    for i = last, first, -1 do  -- of two changes to one record, the later counts
      if not seen[keys[i]] then
        seen[keys[i]] = true
        if values[i] == '' then
          removed[#removed + 1] = keys[i]
        else
          local n = #set
          set[n + 1], set[n + 2] = keys[i], values[i]
        end
      end
    end
    if #set > 0 then call('HSET', hash, unpack(set)) end
    if #removed > 0 then call('HDEL', hash, unpack(removed)) end
  end)
  if #keys >= SMALLEST_PAGE then
    local pages, id = pages_key(call('HGET', meta, 'epoch')), text(position)
    local oldest, header, joined = text(math.max(position - math.min(length, PAGED_CHANGES), 0)), page_of(records)
    if #header + #joined >= LARGE_PAGE_BYTES then
      call('XADD', pages .. ':large', 'MINID', oldest, id, 'header', header, 'values', joined)
      call('PEXPIRE', pages .. ':large', PAGE_MILLISECONDS)
      -- No reader is at -1, so one that knows no large pages takes these changes from the stream.
      call('XADD', pages, 'MINID', oldest, id, 'after', '-1', 'large after', text(before))
    else
      call('XADD', pages, 'MINID', oldest, id, 'after', text(before), header, joined)
    end
    call('PEXPIRE', pages, PAGE_MILLISECONDS)
  end
end

local function confirm(confirmation)
  if confirmation ~= '' then
    redis.call('XADD', prefix .. 'confirmations', 'MAXLEN', '~', length, '*', 'json', confirmation)
  end
end

-- Five arguments state the same change to some records: kind, keys in MessagePack, old value, new value, confirmation.
-- Returns the records as they are to be, their old values, and the confirmations.
local function changes_from(first)
  local kinds, keys, old, values, confirmations, n = {}, {}, {}, {}, {}, 0
  for i = first, #ARGV, 5 do
    local kind, packed, before, after, confirmation = unpack(ARGV, i, i + 4)
    for _, key in ipairs(cmsgpack.unpack(packed)) do
      n = n + 1
      kinds[n], keys[n], old[n], values[n], confirmations[n] = kind, key, before, after, confirmation
    end
  end
  return {kinds = kinds, keys = keys, values = values}, old, confirmations
end
