"""`tools/call` with 5 ms added to each commit, where shared commits matter most."""

import orjson

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import tool_calls
from tools.benchmarks.processes import listening


def run(bench: Bench) -> None:
    config, data_dir = bench.folder / "config.json", bench.scratch()
    config.write_bytes(orjson.dumps(offering()))
    command = ("-m", "tools.benchmarks.slow_disk", "serve", "--config", config, "--data-dir", data_dir)
    with listening(*command, data_dir=data_dir) as server:
        rates = [f"{bench.load(tool_calls(server.url + MCP), n).per_second:,.0f}/s with {n}" for n in (1, 64, 256)]
    bench.report("With 5 ms added to each commit, by clients", ", ".join(rates))
