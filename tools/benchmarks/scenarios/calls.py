"""`tools/call` on an echo agent, beside the SDK's server and that server on DBOS."""

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import tool_calls


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as server:
        streamed = bench.load(tool_calls(server.url + MCP))
        sdk = bench.sdk()
        bench.compare("`tools/call` over SSE, 64 clients", streamed, sdk, "the SDK", 5)
        share = streamed.p99_ms / sdk.p99_ms
        measured = f"{streamed.p99_ms:.0f} ms against {sdk.p99_ms:.0f} ms: {share:.2f} times"
        bench.report("Its p99", measured, "A third of the SDK's", share <= 1 / 3)
        dbos = bench.sdk("--dbos", f"sqlite:///{bench.scratch()}/dbos.db")
        bench.compare("The same, beside DBOS on SQLite", streamed, dbos, "the SDK on DBOS", 25)
        plain = bench.load(tool_calls(server.url + MCP, accept="application/json"))
        bench.compare("The same as plain JSON", plain, bench.sdk("--json"), "the SDK in JSON mode", 2)
        bench.compare("One client", bench.load(tool_calls(server.url + MCP), 1), bench.sdk(clients=1), "the SDK", 1.5)
