"""The durable peers, Restate and DBOS, each serving POST /flows/ten_steps and /flows/refund.

They do less than agentlog: they check no credentials, speak no MCP to their caller, and stream and hash nothing.
"""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import aiohttp
import click
import orjson
import uvloop
from aiohttp import web

from tools.benchmarks.shop import TOOLS

INSTRUCTIONS = "Always look an order up before a refund. " * 48
OFFERED = [
    {
        "type": "function",
        "function": {"name": t["name"], "description": t["description"], "parameters": t["inputSchema"]},
    }
    for t in TOOLS
]
Durably = Callable[..., Awaitable[Any]]  # takes a function and its arguments, and makes the call a step


@cache
def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))


async def count(n: int) -> int:
    return n + 1


async def think(shop: str, request: dict) -> dict:
    words, calls = [], {}
    async with session().post(f"{shop}/v1/chat/completions", data=orjson.dumps(request)) as response:
        rest = b""
        async for data in response.content.iter_any():
            *events, rest = (rest + data).split(b"\n\n")
            for delta in (orjson.loads(e[6:])["choices"][0]["delta"] for e in events if e != b"data: [DONE]"):
                words.append(delta.get("content", ""))
                for part in delta.get("tool_calls", ()):
                    if calls.setdefault(part["index"], part) is not part:
                        calls[part["index"]]["function"]["arguments"] += part["function"]["arguments"]
    return {"role": "assistant", "content": "".join(words), "tool_calls": list(calls.values())}


async def act(shop: str, function: dict) -> str:
    params = {"name": function["name"], "arguments": orjson.loads(function["arguments"])}
    message = orjson.dumps({"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": params})
    async with session().post(f"{shop}/mcp/0", data=message) as response:
        return orjson.loads(await response.read())["result"]["content"][0]["text"]


async def ten_steps(durably: Durably, job: dict) -> str:
    n = 0
    for _ in range(10):
        n = await durably(count, n)
    return f"{job['id']} counted {n}"


async def refund(durably: Durably, job: dict) -> str:
    messages = [{"role": "system", "content": INSTRUCTIONS}, *job["history"], {"role": "user", "content": job["id"]}]
    request = {"model": job["model"], "messages": messages, "tools": OFFERED[: job["tools"]], "stream": True}
    while True:
        messages.append(reply := await durably(think, job["shop"], request))
        if not reply["tool_calls"]:
            return reply["content"]
        for call in reply["tool_calls"]:
            result = await durably(act, job["shop"], call["function"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


FLOWS = {"ten_steps": ten_steps, "refund": refund}


def on_dbos(port: int, database_url: str) -> None:
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "flows", "system_database_url": database_url, "log_level": "ERROR"})
    steps = {function: DBOS.step()(function) for function in (count, think, act)}

    @DBOS.workflow()
    async def workflow(name: str, job: dict) -> str:
        return await FLOWS[name](lambda function, *arguments: steps[function](*arguments), job)

    async def start(request: web.Request) -> web.Response:
        job = orjson.loads(await request.read())
        with SetWorkflowID(job["id"]):
            return web.json_response(await workflow(request.match_info["name"], job))

    DBOS.launch()
    app = web.Application()
    app.on_cleanup.append(lambda _: session().close())
    app.router.add_post("/flows/{name}", start)
    options = {"access_log": None, "print": None, "shutdown_timeout": 1}
    web.run_app(app, host="127.0.0.1", port=port, loop=uvloop.new_event_loop(), **options)


def on_restate(port: int) -> None:
    """The service that Restate's server calls."""
    import hypercorn.asyncio
    import restate

    service = restate.Service("flows")

    def offer(name: str) -> None:
        @service.handler(name)
        async def handler(context: restate.Context, job: dict) -> str:
            return await FLOWS[name](
                lambda f, *arguments: context.run_typed(f.__name__, f, restate.RunOptions(), *arguments), job
            )

    for name in FLOWS:
        offer(name)
    config = hypercorn.Config()
    config.bind, config.loglevel, config.graceful_timeout = [f"127.0.0.1:{port}"], "ERROR", 1
    config.h2_max_concurrent_streams = config.keep_alive_max_requests = 2**30

    async def serve() -> None:
        async with session():
            await hypercorn.asyncio.serve(restate.app([service]), config)

    uvloop.run(serve())


@click.command()
@click.option("--port", type=int, required=True)
@click.option("--dbos", help="DBOS's database. Without one, this is a service for Restate.")
def main(port: int, dbos: str | None) -> None:
    on_dbos(port, dbos) if dbos else on_restate(port)


if __name__ == "__main__":
    main()
