"""The real run, as a config and as calls to each server, and what it costs them."""

import asyncio
import os
from dataclasses import replace

import orjson
import uvloop

from tools.benchmarks.crowd import client
from tools.benchmarks.engines import INSTRUCTIONS
from tools.benchmarks.harness import MCP, offering
from tools.benchmarks.load import Requests, tool_calls
from tools.benchmarks.processes import Process
from tools.benchmarks.shop import ANSWER, TOOLS

QUESTION = "Refund order 42."
PACED, UNPACED = "3-10", "3-0"  # see `shop`
START_SECONDS = 2  # callers start over this long, so that their runs are not in step


def config_for(shop: Process, *models: str, tools: int = 2, api: str = "chat_completions") -> object:
    """An agent for each model, with its name."""
    kind = "anthropic" if api == "messages" else "openai"
    agent = {"kind": kind, "api": api, "base_url": f"{shop.url}/v1", "skills": ["shop"]}
    agent["starts_in_reasoning"] = False  # or the first answers would not be streamed, and would cost less
    names = [tool["name"] for tool in TOOLS[:tools]]
    given = [{"hub": "shop", "name": name, "risk": "write" if name == "refund" else "read"} for name in names]
    return offering(
        *({"name": model, "id": model, "model": model, **agent} for model in models),
        hubs=[{"id": "shop", "url": f"{shop.url}/mcp/{tools}"}],
        skills=[{"id": "shop", "published": True, "instructions": INSTRUCTIONS, "tools": given}],
    )


def mcp_call(server: Process, model: str) -> Requests:
    calls = tool_calls(server.url + MCP, QUESTION, tool=f"agent_{model}")
    return replace(calls, expected=f'"answer":"{ANSWER}"', numbered="")


def chat_call(server: Process, model: str, history: tuple[dict, ...] = ()) -> Requests:
    body = {"model": model, "stream": True, "messages": [*history, {"role": "user", "content": f"{QUESTION} #@N@#"}]}
    headers = {"Authorization": "Bearer bench:bench-secret-for-timing", "Idempotency-Key": _fresh_key()}
    return Requests(f"{server.url}/v1/chat/completions", ANSWER, body, headers)


def peer_call(peer: Process, shop: Process, model: str, tools: int = 2, history: tuple[dict, ...] = ()) -> Requests:
    key = _fresh_key()
    job = {"id": key, "model": model, "shop": shop.url, "tools": tools, "history": history}
    return Requests(f"{peer.url}/flows/refund", ANSWER, job, {"Idempotency-Key": key})


def _fresh_key() -> str:
    return f"{os.urandom(8).hex()}-@N@"


def cpu_ms(processes: list[Process], warm_up: Requests, calls: Requests, callers: int) -> float:
    """For one run, with this many at once. The warm-up also lets an earlier load's unfinished runs end."""

    def cpu_seconds() -> float:
        processes[0].wait_for_index()
        return sum(process.cpu_seconds() for process in processes)

    uvloop.run(take_runs(warm_up, 40, 1))
    before = cpu_seconds()
    runs = uvloop.run(take_runs(calls, callers, 4))
    return (cpu_seconds() - before) * 1000 / runs


async def take_runs(calls: Requests, callers: int, each: int) -> int:
    body = orjson.dumps(calls.body).decode().replace('"@N@"', "@N@")

    async def caller(place: int) -> None:
        await asyncio.sleep(START_SECONDS * place / callers)
        for n in map(str, range(place * each, (place + 1) * each)):
            headers = {name: value.replace("@N@", n) for name, value in calls.headers.items()}
            headers["Content-Type"] = "application/json"
            async with http.post(calls.url, data=body.replace("@N@", n), headers=headers) as response:
                if calls.expected not in (text := await response.text()):
                    raise RuntimeError(f"a wrong answer from {calls.url}: {text[-300:]}")

    async with client() as http:
        await asyncio.gather(*map(caller, range(callers)))
    return callers * each
