"""The real run through each API that callers use, and on each API that models speak."""

from tools.benchmarks.harness import Bench
from tools.benchmarks.load import Requests
from tools.benchmarks.processes import Process
from tools.benchmarks.refunds import PACED, QUESTION, UNPACED, chat_call, config_for, cpu_ms, mcp_call
from tools.benchmarks.shop import ANSWER


def team_call(server: Process, model: str) -> Requests:
    body = {"type": "run", "prompt": f"{QUESTION} #@N@#", "strategy": "broadcast", "agents": [model], "app": "bench"}
    headers = {"Authorization": f"Bearer {(server.data_dir / 'admin.token').read_text().strip()}"}
    return Requests(f"{server.url}/run", ANSWER, body, headers | {"Accept": "text/event-stream"})


WAYS = {
    "MCP, to a model on Chat Completions": (mcp_call, "chat_completions"),
    "MCP, to a model on Responses": (mcp_call, "responses"),
    "MCP, to a model on Messages": (mcp_call, "messages"),
    "chat completions": (chat_call, "chat_completions"),
    "`/run`, streamed": (team_call, "chat_completions"),
}


def run(bench: Bench) -> None:
    first = 0.0
    with bench.shop() as shop:
        for way, (call, api) in WAYS.items():
            with bench.agentlog(config_for(shop, PACED, UNPACED, api=api)) as server:
                ms = cpu_ms([server], call(server, UNPACED), call(server, PACED), 200)
            first = first or ms
            bench.report(
                f"CPU for a real run over {way}", f"{ms:.1f} ms: {ms / first:.2f} times MCP to Chat Completions"
            )
