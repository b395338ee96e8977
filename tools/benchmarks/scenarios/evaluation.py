"""`eval` of a new prompt against a model that answers at once, and `replay --all` of one long conversation."""

from pathlib import Path
from uuid import uuid4

import orjson

from tools.benchmarks.harness import ECHO, MCP, Bench, offering
from tools.benchmarks.load import mcp_session, post
from tools.benchmarks.scenarios.audit import command

RUNS = 1000


def record(bench: Bench, config: object, runs: int, *, one_conversation: bool = False) -> Path:
    with bench.agentlog(config) as server:
        url = server.url + MCP
        headers, place = mcp_session(url, "application/json"), dict[str, str]()
        for n in range(runs):
            params = {"name": "agent_echo", "arguments": {"requestId": uuid4().hex, "message": f"Order {n}", **place}}
            body = post(url, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers)
            if one_conversation:
                place["conversationId"] = orjson.loads(body)["result"]["structuredContent"]["conversationId"]
    return server.data_dir


def run(bench: Bench) -> None:
    many = (16 if bench.full else 4) * RUNS
    with bench.model() as model:
        agent, file = ECHO | {"kind": "openai", "base_url": f"{model.url}/v1"}, bench.folder / "new.json"
        file.write_bytes(orjson.dumps(offering(agent | {"system_prompt": "Be brief."})))
        usual, more = (command(record(bench, offering(agent), n), "eval", "--config", str(file)) for n in (RUNS, many))
        bench.report(f"`eval`, {RUNS:,} cases", f"{usual.seconds:.1f} s", "Under 5 s", usual.seconds < 5)
        memory = f"{more.memory_mb:.0f} MB for {many:,} cases, against {usual.memory_mb:.0f} MB"
        bench.report("Its memory", memory, "Flat", more.memory_mb < 1.15 * usual.memory_mb)

        for window in (20, None):
            config = offering(agent) | {"coordinator": {"context": {"window": window}}}
            short, long = (
                command(record(bench, config, turns, one_conversation=True), "replay", "--all").seconds
                for turns in (RUNS // 4, RUNS)
            )
            bench.report(
                f"`replay --all`, one conversation; window: {window or 'none'}",
                f"{long:.1f} s for {RUNS:,} turns, against {short:.1f} s for {RUNS // 4}",
                "Linear",
                long < 4.4 * short,
            )
