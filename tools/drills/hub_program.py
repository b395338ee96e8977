"""A hub that is a program. It passes each call on to the address that it is given, and dies if that fails."""

import json
import os
import sys
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlsplit

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "office", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "stamp", "inputSchema": {"type": "object"}}]},
}


def reply(message: dict, **outcome: object) -> None:
    os.write(1, json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode() + b"\n")


def call(message: dict) -> None:
    try:
        url = urlsplit(sys.argv[1])
        connection = HTTPConnection(url.netloc)
        connection.request("POST", url.path, json.dumps(message["params"]["arguments"]))
        reply(message, result={"content": [{"type": "text", "text": connection.getresponse().read().decode()}]})
    except Exception:
        os._exit(1)


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if message["method"] == "tools/call":
            Thread(target=call, args=[message], daemon=True).start()
        elif message["method"] in RESULTS:
            reply(message, result=RESULTS[message["method"]])
        elif "id" in message:
            reply(message, error={"code": -32601, "message": "Method not found"})
