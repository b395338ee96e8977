"""Stored results replayed, and finished streams resumed."""

import re
from dataclasses import replace

import orjson

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import MESSAGE, Requests, post, tool_calls


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as server:
        calls = tool_calls(server.url + MCP)
        fresh = bench.load(calls)
        replayed = bench.load(replace(calls, distinct=fresh.answers))
        bench.compare("A stored result replayed", replayed, fresh, "a fresh call", 1)
        first = orjson.loads(orjson.dumps(calls.body).replace(b"@N@", b"1"))
        cursor = re.search("id: (.*)", post(calls.url, first, calls.headers).decode())[1]
        resumed = bench.load(Requests(calls.url, f"{MESSAGE} #1#", headers=calls.headers | {"Last-Event-ID": cursor}))
        bench.compare("A finished stream resumed", resumed, fresh, "a fresh call", 1)
