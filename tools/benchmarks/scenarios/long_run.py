"""A run of ten turns, each with 100 KB of history and 40 tools, beside Restate and DBOS."""

from functools import partial

from tools.benchmarks.durable import PEERS
from tools.benchmarks.harness import Bench
from tools.benchmarks.refunds import chat_call, config_for, cpu_ms, peer_call
from tools.benchmarks.shop import LONG_TURNS, TOOLS

PACED, UNPACED, CROWD = f"{LONG_TURNS}-10", f"{LONG_TURNS}-0", 40
HISTORY = tuple(
    {"role": "user" if n % 2 else "assistant", "content": " ".join(f"order{n * w % 997:03}" for w in range(112))}
    for n in range(1, 101)
)


def run(bench: Bench) -> None:
    """The caller gives the history, as a chat client does, so every server stores it."""
    theirs = {}
    with bench.shop() as shop:
        with bench.agentlog(config_for(shop, PACED, UNPACED, tools=len(TOOLS))) as server:
            calls = partial(chat_call, server, history=HISTORY)
            ours = cpu_ms([server], calls(UNPACED), calls(PACED), CROWD)
        for name, start in PEERS.items():
            with start(bench) as processes:
                calls = partial(peer_call, processes[0], shop, tools=len(TOOLS), history=HISTORY)
                theirs[name] = cpu_ms(processes, calls(UNPACED), calls(PACED), CROWD)
    bench.compare_cpu("CPU for a run of ten turns, with 100 KB of history and 40 tools", ours, theirs)
