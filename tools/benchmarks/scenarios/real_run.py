"""A real agent run beside Restate and DBOS: three streamed model turns, a read, a write, and 300 chunks of answer."""

from functools import partial

import uvloop

from tools.benchmarks.durable import PEERS
from tools.benchmarks.harness import Bench
from tools.benchmarks.processes import Process
from tools.benchmarks.refunds import PACED, UNPACED, config_for, cpu_ms, mcp_call, peer_call, take_runs

CROWDS = 40, 200


def run(bench: Bench) -> None:
    cpu, rates = {}, {}
    with bench.shop() as shop:
        config = config_for(shop, PACED, UNPACED)
        with bench.agentlog(config) as server:
            our_cpu, our_rate = measure(bench, [server], partial(mcp_call, server))
        for name, start in PEERS.items():
            with start(bench) as processes:
                cpu[name], rates[name] = measure(bench, processes, partial(peer_call, processes[0], shop))
        with bench.agentlog(config) as server:
            runs = uvloop.run(take_runs(mcp_call(server, PACED), 200, 2))
            server.wait_for_index()
    for crowd, ours in our_cpu.items():
        bench.compare_cpu(f"CPU for a real run, {crowd} at once", ours, {name: cpu[name][crowd] for name in cpu})
    best = max(rates, key=lambda name: rates[name].per_second)
    bench.compare("A real run with no pause between chunks", our_rate, rates[best], best, 2)
    kb = server.disk_kb() / runs
    bench.report("Disk for a real run", f"{kb:.1f} KB", "16 KB", kb <= 16)


def measure(bench: Bench, processes: list[Process], calls):
    """Milliseconds of CPU for a run in each crowd, and the rate of runs whose chunks have no pause between them."""
    rate = bench.load(calls(UNPACED), CROWDS[0])
    return {crowd: cpu_ms(processes, calls(UNPACED), calls(PACED), crowd) for crowd in CROWDS}, rate
