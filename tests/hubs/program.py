"""A hub that is a program. It is rude: it prints a banner, and outlives both its input and SIGTERM if asked to."""

import json
import os
import signal
import subprocess
import sys
import time

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("look", "refund")]


def call(name, arguments):
    with open("calls", "a") as calls:
        print(name, file=calls)
    if arguments.get("order") == "die":
        os._exit(1)
    if arguments.get("order") == "hang":
        time.sleep(30)
    if arguments.get("order") == "chatter":
        sys.stderr.write("chatter\n" * 5000)
        for _ in range(300):  # one line that is larger than the server's memory
            sys.stderr.write("x" * 2**20)
        print(file=sys.stderr, flush=True)
    if arguments.get("order") == "huge":
        return "x" * 100_000
    return json.dumps(
        {"pid": os.getpid(), "env": dict(os.environ), "args": sys.argv[1:], "half": "\ud83d"}, ensure_ascii=False
    )


pids = [os.getpid()]
if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(30)"]).pid)
with open("pids", "a") as file:
    print(*pids, file=file)
print("Welcome!", flush=True)
print("starting with", os.environ.get("SHOP_KEY"), file=sys.stderr, flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "initialize":
        info = {"name": "program", "version": "1"}
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}
    elif message["method"] == "tools/list":
        result = {"tools": TOOLS}
    elif message["method"] == "tools/call":
        result = {
            "content": [{"type": "text", "text": call(message["params"]["name"], message["params"]["arguments"])}]
        }
    elif "id" in message:
        sys.exit("unknown method")
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
if "stubborn" in sys.argv:
    time.sleep(30)
