"""MCP 2026-07-28 on the v2 endpoint: calls beside the SDK's server and beside v1, and tasks."""

import orjson

from agentlog.protocol import CAPABILITIES, STATELESS_VERSION, TASKS, V2_PATH, VERSION
from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import BOTH, Requests, basic, post, tool_calls


def stateless(url: str, method: str, params: dict, expected: str, *, tasks: bool = False) -> Requests:
    meta = {VERSION: STATELESS_VERSION, CAPABILITIES: {"extensions": {TASKS: {}}} if tasks else {}}
    params = params | {"_meta": params.get("_meta", {}) | meta}
    headers = {
        "Accept": BOTH,
        "Authorization": basic(),
        "MCP-Protocol-Version": STATELESS_VERSION,
        "Mcp-Method": method,
        "Mcp-Name": params.get("name") or params["taskId"],
    }
    return Requests(url, expected, {"jsonrpc": "2.0", "id": "@N@", "method": method, "params": params}, headers)


def calls(url: str) -> Requests:
    """The work of `tool_calls`, with the same checks."""
    same = tool_calls(url)
    requests = stateless(url, "tools/call", same.body["params"], same.expected)
    requests.numbered = same.numbered
    return requests


def run(bench: Bench) -> None:
    with bench.peer() as peer:
        sdk = bench.load(calls(f"{peer.url}/mcp"))
    with bench.agentlog(offering()) as server:
        url = server.url + V2_PATH
        ours = bench.load(calls(url))
        bench.compare("`tools/call` under 2026-07-28, 64 clients", ours, sdk, "the SDK under 2026-07-28", 2)
        bench.compare("The same, beside v1", ours, bench.load(tool_calls(server.url + MCP)), "v1", 0.9)
        creating = stateless(url, "tools/call", tool_calls(url).body["params"], '"resultType":"task"', tasks=True)
        bench.report("Creating tasks", f"{bench.load(creating).per_second:,.0f}/s")
        task_id = orjson.loads(post(url, creating.body, creating.headers))["result"]["taskId"]
        polling = stateless(url, "tasks/get", {"taskId": task_id}, '"taskId"', tasks=True)
        bench.report("`tasks/get` of a finished task", f"{bench.load(polling).per_second:,.0f}/s")
