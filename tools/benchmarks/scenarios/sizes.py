"""Messages from 20 bytes to 16 KiB, in ASCII and in Chinese."""

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import tool_calls

NUMBER_BYTES = 10  # each message ends with its number


def run(bench: Bench) -> None:
    for language, sentence in (("ASCII", "Summarise today's open orders. "), ("Chinese", "汇总今天未完成的订单。")):
        for label, size in (("20 bytes", 20), ("1 KiB", 1024), ("16 KiB", 16384)):
            message = (sentence * size).encode()[: size - NUMBER_BYTES].decode(errors="ignore")
            with bench.agentlog(offering()) as server:
                ours = bench.load(tool_calls(server.url + MCP, message))
            bench.compare(f"Messages of {label}, {language}", ours, bench.sdk(message=message), "the SDK", 3)
