"""A hub on the SDK's server, and a model that calls its tools ten times, a read and a write by turns.

The model's name is the number of milliseconds that it takes to answer.
"""

import asyncio

import click
import orjson
import uvicorn
from mcp.server import MCPServer
from starlette.requests import Request
from starlette.responses import Response

CALLS = 10
hub = MCPServer("desk", log_level="ERROR")


@hub.tool()
async def look(order: str) -> str:
    """Look an order up."""
    return f"order {order} is paid"


@hub.tool()
async def refund(order: str) -> str:
    """Refund an order."""
    return f"order {order} is refunded"


@hub.custom_route("/v1/chat/completions", methods=["POST"])
async def complete(request: Request) -> Response:
    body = orjson.loads(await request.body())
    await asyncio.sleep(int(body["model"]) / 1000)
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if (n := len(results)) < CALLS:
        function = {"name": "refund" if n % 2 else "look", "arguments": f'{{"order": "{n // 2}"}}'}
        delta = {"tool_calls": [{"index": 0, "id": f"call-{n}", "type": "function", "function": function}]}
    else:
        delta = {"content": f"{sum(result.startswith('order') for result in results)} calls succeeded"}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if n < CALLS else "stop"}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "stub", "choices": [choice]}
    return Response(b"data: %b\n\ndata: [DONE]\n\n" % orjson.dumps(chunk), media_type="text/event-stream")


@click.command()
@click.option("--port", type=int, required=True)
def main(port: int) -> None:
    options = {"log_level": "critical", "loop": "uvloop", "http": "httptools", "timeout_graceful_shutdown": 1}
    uvicorn.run(hub.streamable_http_app(), port=port, **options)


main()
