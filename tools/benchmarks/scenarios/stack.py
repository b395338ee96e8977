"""Chat completions beside MCP, and what exporting traces costs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import MESSAGE, Requests, tool_calls

RUN_ID = b"agentlog.run.id"  # once in each run's spans


def completions(url: str, *, stream: bool) -> Requests:
    body = {"model": "echo", "stream": stream, "messages": [{"role": "user", "content": f"{MESSAGE} #@N@#"}]}
    headers = {"Authorization": "Bearer bench:bench-secret-for-timing"}
    return Requests(f"{url}/v1/chat/completions", '"stop"', body, headers, numbered=f"{MESSAGE[-40:]} #@N@#")


@contextmanager
def collector(counts: list[int]) -> Iterator[str]:
    """An OTLP address that counts the runs in each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            counts.append(self.rfile.read(int(self.headers["Content-Length"])).count(RUN_ID))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def run(bench: Bench) -> None:
    with bench.agentlog(offering()) as server:
        mcp = bench.load(tool_calls(server.url + MCP))
    for work, stream in (("Chat completions, streamed, 64 clients", True), ("The same as plain JSON", False)):
        with bench.agentlog(offering()) as server:
            bench.compare(work, bench.load(completions(server.url, stream=stream)), mcp, "`tools/call`", 0.8)
    counts: list[int] = []
    with collector(counts) as url, bench.agentlog(offering(), env={"OTEL_EXPORTER_OTLP_ENDPOINT": url}) as server:
        traced = bench.load(tool_calls(server.url + MCP))
        bench.compare("`tools/call` while traces are exported", traced, mcp, "the rate without", 0.8)
        bench.report("Runs exported meanwhile", f"{sum(counts):,} of {traced.answers:,}")
