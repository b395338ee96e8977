"""What a real agent run talks to: a streaming model on three APIs, and a hub with reads and a write.

The model looks an order up, refunds it, and then answers in WORDS chunks. Its name is the number of its turns and the
milliseconds between its chunks, such as `3-10`. Both cost little to serve.
"""

import asyncio
from functools import cache

import click
import orjson
import uvloop
from aiohttp import web

from tools.benchmarks.model import HEADERS
from tools.benchmarks.replies import APIS

WORDS = 300
ANSWER = "".join(f"w{n} " for n in range(WORDS))
RESULT = "order 42: " + "in stock; " * 90
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
REPORT_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string", "description": f"The {name} to report on."} for name in "abcdef"},
}
TOOLS = [
    *({"name": n, "description": f"Use this to {n} an order.", "inputSchema": SCHEMA} for n in ("look", "refund")),
    *({"name": f"report{n}", "description": f"Report {n}. " * 20, "inputSchema": REPORT_SCHEMA} for n in range(38)),
]
LONG_TURNS, LONG_BYTES = 10, 128_000  # each request of a long run has this much history, tools and instructions


@cache
def _turn(path: str, turns_left: int) -> list[bytes]:
    api = APIS[path]
    if not turns_left:
        return api.answer([f"{word} " for word in ANSWER.split()])
    return api.call(f"call-{turns_left}", "refund" if turns_left == 1 else "look", ['{"', "order", '":"', "42", '"}'])


async def complete(request: web.Request) -> web.StreamResponse:
    body, path = await request.read(), request.match_info["path"]
    turns, pause_ms = map(int, orjson.loads(body)["model"].split("-"))
    if turns == LONG_TURNS and len(body) < LONG_BYTES:
        raise web.HTTPBadRequest(text="the history is missing")
    results = body.count(APIS[path].result_mark)
    if body.count(RESULT.encode()) != results:
        raise web.HTTPBadRequest(text="a tool call failed")
    response = web.StreamResponse(headers=HEADERS)
    await response.prepare(request)
    for chunk in _turn(path, turns - 1 - results):
        if pause_ms:
            await asyncio.sleep(pause_ms / 1000)
        await response.write(chunk)
    return response


async def hub(request: web.Request) -> web.Response:
    match message := orjson.loads(await request.read()):
        case {"method": "initialize"}:
            about = {"name": "shop", "version": "1"}
            answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case {"method": "tools/list"}:
            answer = {"result": {"tools": TOOLS[: int(request.match_info["tools"])]}}
        case {"method": "tools/call", "params": {"name": "look" | "refund", "arguments": {"order": "42"}}}:
            answer = {"result": {"content": [{"type": "text", "text": RESULT}]}}
        case {"id": _}:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
        case _:
            return web.Response(status=202)
    return web.json_response({"jsonrpc": "2.0", "id": message["id"], **answer})


@click.command()
@click.option("--port", type=int, required=True)
def main(port: int) -> None:
    app = web.Application()
    app.add_routes([web.post("/v1/{path:.+}", complete), web.post("/mcp/{tools}", hub)])
    web.run_app(app, host="127.0.0.1", port=port, loop=uvloop.new_event_loop(), access_log=None, print=None)


if __name__ == "__main__":
    main()
