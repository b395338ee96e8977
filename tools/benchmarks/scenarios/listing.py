"""`tools/list` with few agents and with many."""

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import Requests, Timing, mcp_session


def run(bench: Bench) -> None:
    def timed(url: str, count: int) -> Timing:
        body = {"jsonrpc": "2.0", "id": "@N@", "method": "tools/list"}
        return bench.load(Requests(url, f'"agent_{count - 1}"', body, mcp_session(url)))

    for count in (10, 500):
        agents = [{"name": f"a{n}", "id": str(n), "description": "Echoes the message."} for n in range(count)]
        with bench.agentlog(offering(*agents)) as server:
            ours = timed(server.url + MCP, count)
        with bench.peer("--tools", count) as peer:
            bench.compare(f"`tools/list` with {count} agents", ours, timed(f"{peer.url}/mcp", count), "the SDK", 5)
