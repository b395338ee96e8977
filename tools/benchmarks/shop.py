"""What a real agent run talks to: a streaming model, and a hub with a read and a write. Both cost little to serve.

The model looks an order up, refunds it, and then answers in WORDS chunks. Its name is the milliseconds between them.
"""

import asyncio

import click
import orjson
import uvloop
from aiohttp import web

from tools.benchmarks.model import END, HEADERS, event

WORDS = 300
ANSWER = "".join(f"word{n} " for n in range(WORDS))
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [
    {"name": name, "description": f"Use this to {name} an order.", "inputSchema": SCHEMA} for name in ("look", "refund")
]
_ANSWER = [event({"content": f"{word} "}) for word in ANSWER.split()] + [END]


def _calling(tool: str) -> list[bytes]:
    opening = {"index": 0, "id": f"call-{tool}", "type": "function", "function": {"name": tool, "arguments": ""}}
    pieces = [{"index": 0, "function": {"arguments": piece}} for piece in ('{"', "order", '":"', "42", '"}')]
    ending = END.replace(b'"stop"', b'"tool_calls"')
    return [*(event({"tool_calls": [call]}) for call in (opening, *pieces)), ending]


TURNS = [_calling("look"), _calling("refund"), _ANSWER]


async def complete(request: web.Request) -> web.StreamResponse:
    body = orjson.loads(await request.read())
    chunks = TURNS[sum(message["role"] == "tool" for message in body["messages"])]
    if not (pause := int(body["model"]) / 1000):
        return web.Response(body=b"".join(chunks), headers=HEADERS)
    response = web.StreamResponse(headers=HEADERS)
    await response.prepare(request)
    for chunk in chunks:
        await asyncio.sleep(pause)
        await response.write(chunk)
    return response


async def hub(request: web.Request) -> web.Response:
    match message := orjson.loads(await request.read()):
        case {"method": "initialize"}:
            about = {"name": "shop", "version": "1"}
            answer = {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case {"method": "tools/list"}:
            answer = {"result": {"tools": TOOLS}}
        case {"method": "tools/call", "params": call}:
            answer = {"result": {"content": [{"type": "text", "text": f"{call['name']} {call['arguments']}: done"}]}}
        case {"id": _}:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
        case _:
            return web.Response(status=202)
    return web.json_response({"jsonrpc": "2.0", "id": message["id"], **answer})


@click.command()
@click.option("--port", type=int, required=True)
def main(port: int) -> None:
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", complete), web.post("/mcp", hub)])
    web.run_app(app, host="127.0.0.1", port=port, loop=uvloop.new_event_loop(), access_log=None, print=None)


if __name__ == "__main__":
    main()
