"""Load from wrk, with every answer checked."""

import base64
import os
import subprocess
import tempfile
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path

import orjson

BOTH = "application/json, text/event-stream"
MESSAGE = "summarise the open orders. " * 8


@dataclass
class Requests:
    """In `body`, `headers` and `numbered`, @N@ is the request's number, which an answer shows first as #N#."""

    url: str
    expected: str  # every answer must hold this
    body: object = None  # sent as JSON by POST; without one, the method is GET
    headers: dict[str, str] = field(default_factory=dict)
    numbered: str = ""  # and this, with its own number
    distinct: int = 0  # go round this many numbers


@dataclass
class Timing:
    answers: int
    per_second: float
    p50_ms: float
    p99_ms: float


def load(requests: Requests, clients: int, seconds: int) -> Timing:
    body = "" if requests.body is None else orjson.dumps(requests.body).decode().replace('"@N@"', "@N@")
    headers = [f"{name}: {value}" for name, value in ({"Content-Type": "application/json"} | requests.headers).items()]
    lines = ["POST" if body else "GET", body, requests.expected, requests.numbered, str(requests.distinct), *headers]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*lines, sep="\n", file=file, flush=True)
        options = ["-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "30s", "-s", Path(__file__).with_suffix(".lua")]
        output = subprocess.check_output(["wrk", *options, requests.url, "--", file.name], text=True)
    right, wrong, duration, p50, p99 = map(float, output.split("RESULT ")[1].split())
    if wrong or not right:
        raise RuntimeError(f"{wrong:.0f} wrong answers and {right:.0f} right ones from {requests.url}")
    return Timing(int(right), right / duration, p50, p99)


def post(url: str, body: object, headers: dict[str, str] | None = None) -> bytes:
    request = urllib.request.Request(url, orjson.dumps(body), {"Content-Type": "application/json"} | (headers or {}))
    with urllib.request.urlopen(request) as response:
        return response.read()


def basic(app: str = "bench") -> str:
    return "Basic " + base64.b64encode(f"{app}:{app}-secret-for-timing".encode()).decode()


def mcp_session(url: str, accept: str = BOTH, app: str = "bench") -> dict[str, str]:
    """The headers of a new MCP session."""
    headers = {"Content-Type": "application/json", "Accept": accept, "Authorization": basic(app)}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    body = orjson.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        response.read()
        headers |= {"Mcp-Session-Id": response.headers["Mcp-Session-Id"], "MCP-Protocol-Version": "2025-11-25"}
    post(url, {"jsonrpc": "2.0", "method": "notifications/initialized"}, headers)
    return headers


def tool_calls(url: str, message: str = MESSAGE, *, tool: str = "agent_echo", accept: str = BOTH) -> Requests:
    """Fresh `tools/call` requests, in a new session. Each answer must be complete, and quote its own message."""
    arguments = {"requestId": f"#@N@#{os.urandom(8).hex()}", "message": f"{message} #@N@#"}
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": "@N@"}}
    body = {"jsonrpc": "2.0", "id": "@N@", "method": "tools/call", "params": params}
    return Requests(url, '"COMPLETED"', body, mcp_session(url, accept), numbered=f"{message[-40:]} #@N@#")
