"""`/run`: a debate of the demo agents beside the SDK's server, and a wide broadcast."""

import time

import orjson

from tools.benchmarks.harness import Bench
from tools.benchmarks.load import MESSAGE, Requests, post

AGENTS = 20


def run(bench: Bench) -> None:
    debate = {"type": "run", "prompt": f"{MESSAGE} #@N@#", "strategy": "debate", "rounds": 3}
    with bench.agentlog(None, "--demo") as server:
        requests = Requests(f"{server.url}/run", '"step":"judge"', debate, numbered=f"{MESSAGE[-40:]} #@N@#")
        timing = bench.load(requests)
    bench.compare("`/run`, a 3-round debate of the demo agents", timing, bench.sdk(), "the SDK's plain calls", 1.3)

    with bench.agentlog({"agents": [{"name": f"a{n}", "delay": 1} for n in range(AGENTS)]}) as server:
        began = time.perf_counter()
        result = orjson.loads(post(f"{server.url}/run", {"type": "run", "prompt": "hi", "strategy": "broadcast"}))
        seconds = time.perf_counter() - began
    if result["final"].split() != ["hi"] * AGENTS:
        raise RuntimeError(f"a wrong answer to the broadcast: {result}")
    bench.report(
        f"`/run`, a broadcast to {AGENTS} agents of 1 s each", f"{seconds:.3f} s", "Under 1.1 s", seconds < 1.1
    )
