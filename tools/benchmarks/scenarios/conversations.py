"""The server's processor time for a turn, early and late in conversations whose every turn reads a large tool result.

With a window, early and late turns send the same number of bytes. Without one, a late turn sends all that was said.
"""

from uuid import uuid4

import orjson

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import mcp_session, post
from tools.benchmarks.processes import Process, listening

CONVERSATIONS = 4
EARLY, LATE = range(11, 20), range(146, 155)  # around turns 15 and 150


def turns(server: Process) -> list[tuple[float, int]]:
    """For each turn, the milliseconds that it took on average, and the bytes of its last request."""
    url, measured = server.url + MCP, []
    headers, places = mcp_session(url, "application/json"), [{} for _ in range(CONVERSATIONS)]
    for _ in range(LATE[-1]):
        began = server.cpu_seconds()
        for place in places:
            params = {"name": "agent_reader", "arguments": {"requestId": uuid4().hex, "message": "Read on.", **place}}
            body = post(url, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers)
            result = orjson.loads(body)["result"]["structuredContent"]
            place["conversationId"] = result["conversationId"]
        measured.append(((server.cpu_seconds() - began) * 1000 / CONVERSATIONS, int(result["answer"])))
    return measured


def run(bench: Bench) -> None:
    with listening("-m", "tools.benchmarks.desk", data_dir=bench.folder) as desk:
        config = offering(
            {"name": "reader", "id": "reader", "kind": "openai", "base_url": f"{desk.url}/reader", "skills": ["desk"]},
            hubs=[{"id": "desk", "url": f"{desk.url}/mcp"}],
            skills=[{"id": "desk", "published": True, "tools": [{"hub": "desk", "name": "ledger", "risk": "read"}]}],
        )
        for window in (20, None):
            with bench.agentlog(config | {"coordinator": {"context": {"window": window}}}) as server:
                measured, peak = turns(server), server.memory_mb("VmHWM")
            early, late = (sum(measured[n - 1][0] for n in span) / len(span) for span in (EARLY, LATE))
            early_bytes, late_bytes = measured[14][1], measured[149][1]
            bench.report(
                f"Turn 150 against turn 15, each with a result of 200 KB; window: {window or 'none'}",
                f"{late:.1f} ms for {late_bytes:,} bytes, against {early:.1f} ms for {early_bytes:,}; {peak:.0f} MB",
                "At most twice, for the same bytes sent",
                late / late_bytes <= 2 * early / early_bytes,
            )
