-- Sends numbered requests, and counts only the answers that are right. Argument: a file of lines, in this order:
--   method, body, expected text, numbered expected text, how many distinct numbers (0 for no end), then headers.
-- In the body, the headers and the numbered text, @N@ stands for the request's number, which an answer shows as "#N#".
local threads = {}

function setup(thread) table.insert(threads, thread) end

local function pieces(text)
  local found = {}
  for piece in (text .. "@N@"):gmatch("(.-)@N@") do table.insert(found, piece) end
  return found
end

function init(args)
  local lines = io.lines(args[1])
  method, body, expected, numbered, distinct = lines(), pieces(lines()), lines(), pieces(lines()), tonumber(lines())
  headers, sent, right, wrong = {}, 0, 0, 0
  for line in lines do
    local name, value = line:match("^(.-): (.*)$")
    headers[name] = pieces(value)
  end
end

function request()
  sent = sent + 1
  local number = distinct > 0 and sent % distinct or sent
  local filled = {}
  for name, value in pairs(headers) do filled[name] = table.concat(value, tostring(number)) end
  return wrk.format(method, nil, filled, body[1] ~= "" and table.concat(body, tostring(number)) or nil)
end

function response(status, _, text)
  local good = status == 200 and text:find(expected, 1, true)
  if good and numbered[1] ~= "" then
    local at = text:find("#", 1, true)
    local number = at and text:match("^#(%d+)#", at)
    good = number and text:find(table.concat(numbered, number), 1, true)
  end
  if good then right = right + 1 else wrong = wrong + 1 end
end

function done(summary, latency)
  local errors = summary.errors.connect + summary.errors.read + summary.errors.write + summary.errors.timeout
  print(string.format("RESULT %d %d %f %f %f", threads[1]:get("right"), threads[1]:get("wrong") + errors,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
