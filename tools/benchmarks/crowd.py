"""Many streamed calls at once, to a model that speaks at an even pace."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp

from tools.benchmarks.harness import ECHO, offering
from tools.benchmarks.load import mcp_session, post
from tools.benchmarks.processes import Process


def two_apps(model: Process) -> dict[str, object]:
    """`bench` and `rival` may call `echo`, and `steady` and `clock` of `model.py`."""
    steady = {"name": "steady", "id": "steady", "kind": "openai", "base_url": f"{model.url}/v1", "model": "steady"}
    steady["starts_in_reasoning"] = False  # or no answer would stream until the first had ended
    apps = [{"id": app, "company": "bench", "secret": f"{app}-secret-for-timing"} for app in ("bench", "rival")]
    return offering(ECHO, steady, steady | {"name": "clock", "id": "clock", "model": "clock"}, apps=apps)


def client() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=300))


@dataclass
class Crowd:
    """The callers of one app at one node."""

    http: aiohttp.ClientSession
    url: str
    headers: dict[str, str]
    streaming: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)

    async def call(self, request_id: str, words: int, until: float) -> None:
        """Ask for one answer, and after each refusal wait as told and ask again, up to the time `until`."""
        arguments = {"requestId": request_id, "message": str(words)}
        params = {"name": "agent_steady", "arguments": arguments, "_meta": {"progressToken": 1}}
        body = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": params}
        while time.monotonic() < until:
            async with self.http.post(self.url, json=body, headers=self.headers) as response:
                if response.status == 200:
                    return await self._hear(response, words)
                await response.read()
                self.outcomes["refused"] += 1
                pause = int(response.headers["Retry-After"])
            await asyncio.sleep(min(pause, until - time.monotonic()))
        return None

    async def _hear(self, response: aiohttp.ClientResponse, words: int) -> None:
        self.streaming += 1
        try:
            is_whole = f'"answer":"{"word " * words}"'.encode() in await response.read()
        except aiohttp.ClientError:
            is_whole = False
        finally:
            self.streaming -= 1
        self.outcomes["completed" if is_whole else "broken"] += 1


def echo_waits(url: str, seconds: float) -> tuple[list[float], int]:
    """The milliseconds that each call took, and how many failed."""
    headers, waits, failed, end = mcp_session(url, app="rival"), [], 0, time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        params = {"name": "agent_echo", "arguments": {"requestId": str(len(waits)), "message": "hello"}}
        try:
            answer = post(url, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers)
        except OSError:
            answer = b""
        failed += b'"answer":"echo echo: hello"' not in answer
        waits.append((time.monotonic() - began) * 1000)
        time.sleep(0.02)
    return sorted(waits), failed
