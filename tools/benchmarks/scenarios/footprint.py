"""Disk for each call and for a long conversation, and the idle server."""

import time

import orjson

from tools.benchmarks.harness import ECHO, MCP, Bench, offering
from tools.benchmarks.load import MESSAGE, mcp_session, post, tool_calls


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as server:
        time.sleep(1)
        before = server.cpu_seconds()
        time.sleep(bench.seconds)
        busy, memory = (server.cpu_seconds() - before) / bench.seconds, server.memory_mb()
        measured = f"Ready in {server.start_seconds:.2f} s, {memory:.0f} MB, {busy:.1%} of a core"
        bench.report(
            "Idle",
            measured,
            "Under 1 s and 80 MB, no polling",
            server.start_seconds < 1 and memory < 80 and busy < 0.01,
        )
        calls = bench.load(tool_calls(server.url + MCP)).answers
    each = (server.data_dir / "events.db").stat().st_size / calls
    bench.report("An echo call's record, with indexes", f"{each:,.0f} bytes", "Under 3 KB", each < 3000)

    with bench.model() as model:
        config = offering(ECHO | {"kind": "openai", "base_url": f"{model.url}/v1"})
        empty, short, long = (conversation_bytes(bench, config, turns) for turns in (0, 20, 200))
    ratio = (long - empty) / (short - empty)
    bench.report(
        "A conversation of 200 turns against 20", f"{ratio:.1f} times the disk", "At most 12 times", ratio <= 12
    )


def conversation_bytes(bench: Bench, config: object, turns: int) -> int:
    with bench.agentlog(config) as server:
        headers, more = mcp_session(server.url + MCP, "application/json"), {}
        for turn in range(turns):
            params = {"name": "agent_echo", "arguments": {"requestId": str(turn), "message": MESSAGE * 5, **more}}
            reply = post(
                server.url + MCP, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers
            )
            result = orjson.loads(reply)["result"]["structuredContent"]
            assert result["answer"] == MESSAGE * 5
            more = {"conversationId": result["conversationId"]}
    return (server.data_dir / "events.db").stat().st_size
