"""A run with ten tool calls, beside the same model and hub calls made by a plain loop over the stock clients.

Both sides keep their hub session. The hub answers at once. With a model that does too, nothing hides the 22 commits
that such a run must wait for, so that figure is mostly the disk's.
"""

import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial
from uuid import uuid4

import aiohttp
import orjson
import uvloop

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import mcp_session
from tools.benchmarks.processes import listening

ANSWER = "10 calls succeeded"
WARM_UP = 3
MODEL_MS = (0, 50)


async def directly(model, ms: int, hub, tools: list[dict[str, object]]) -> str:
    messages = [{"role": "user", "content": "go"}]
    while True:
        chunks = await model.chat.completions.create(model=str(ms), messages=messages, tools=tools, stream=True)
        (delta,) = [chunk.choices[0].delta async for chunk in chunks]
        if not delta.tool_calls:
            return delta.content
        (call,) = delta.tool_calls
        result = await hub.call_tool(call.function.name, orjson.loads(call.function.arguments))
        messages.append({"role": "assistant", "tool_calls": [call.model_dump(exclude={"index"})]})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})


async def through_agentlog(http: aiohttp.ClientSession, url: str, ms: int) -> str:
    params = {"name": f"agent_{ms}", "arguments": {"requestId": uuid4().hex, "message": "go"}}
    async with http.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}) as response:
        last = (await response.read()).rpartition(b"data: ")[2]
    return orjson.loads(last)["result"]["structuredContent"]["answer"]


async def timed(work: Callable[[], Awaitable[str]]) -> float:
    began = time.perf_counter()
    if (answer := await work()) != ANSWER:
        raise RuntimeError(f"a wrong answer: {answer}")
    return (time.perf_counter() - began) * 1000


async def race(desk_url: str, url: str, ms: int, seconds: int) -> list[float]:
    """The median milliseconds of each side. They take turns, so that noise falls on both."""
    from mcp import Client
    from openai import AsyncOpenAI

    async with (
        AsyncOpenAI(base_url=f"{desk_url}/v1", api_key="none") as model,
        Client(f"{desk_url}/mcp") as hub,
        aiohttp.ClientSession(headers=mcp_session(url)) as http,
    ):
        tools = [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.input_schema},
            }
            for t in (await hub.list_tools()).tools
        ]
        sides = partial(through_agentlog, http, url, ms), partial(directly, model, ms, hub, tools)
        pairs, end = [], time.monotonic() + 2 * seconds
        while time.monotonic() < end or len(pairs) < 2 * WARM_UP:
            pairs.append([await timed(side) for side in sides])
    return [statistics.median(times) for times in zip(*pairs[WARM_UP:], strict=True)]


def run(bench: Bench) -> None:
    with listening("-m", "tools.benchmarks.desk", data_dir=bench.folder) as desk:
        tools = [{"hub": "desk", "name": "look", "risk": "read"}, {"hub": "desk", "name": "refund"}]
        agent = {"kind": "openai", "base_url": f"{desk.url}/v1", "skills": ["desk"]}
        config = offering(
            *(agent | dict.fromkeys(("name", "id", "model"), str(ms)) for ms in MODEL_MS),
            hubs=[{"id": "desk", "url": f"{desk.url}/mcp"}],
            skills=[{"id": "desk", "published": True, "tools": tools}],
        )
        with bench.agentlog(config) as server:
            for ms in MODEL_MS:
                ours, theirs = uvloop.run(race(desk.url, server.url + MCP, ms, bench.seconds))
                work = f"A run with ten tool calls, the model taking {ms} ms a turn"
                measured = f"{ours:.0f} ms against {theirs:.0f} ms: {ours / theirs:.2f} times"
                bench.report(work, measured, "At most 1.3 times the same calls made directly", ours <= 1.3 * theirs)
