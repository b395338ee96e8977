"""`tools/call` on a model agent, against a stub that answers at once."""

from tools.benchmarks.harness import ECHO, MCP, Bench, offering
from tools.benchmarks.load import tool_calls


def run(bench: Bench) -> None:
    with bench.model() as model:
        with bench.agentlog(offering(ECHO | {"kind": "openai", "base_url": f"{model.url}/v1"})) as server:
            ours = bench.load(tool_calls(server.url + MCP))
        theirs = bench.sdk("--model", f"{model.url}/v1")
    bench.compare("`tools/call` on a model agent", ours, theirs, "the SDK with `openai`", 3)
