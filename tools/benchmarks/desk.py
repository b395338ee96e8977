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


@hub.tool(structured_output=False)
async def ledger() -> str:
    """Read the whole ledger."""
    return "order 7 is paid\n" * 12_500


@hub.custom_route("/reader/chat/completions", methods=["POST"])
async def read(request: Request) -> Response:
    """Another model, which reads the ledger in every turn, and answers with the size of its request before that."""
    *messages, last = orjson.loads(await request.body())["messages"]
    return (
        calling("ledger", "{}", 0) if last["role"] == "user" else reply({"content": f"{len(orjson.dumps(messages))}"})
    )


@hub.custom_route("/v1/chat/completions", methods=["POST"])
async def complete(request: Request) -> Response:
    body = orjson.loads(await request.body())
    await asyncio.sleep(int(body["model"]) / 1000)
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if (n := len(results)) < CALLS:
        return calling("refund" if n % 2 else "look", f'{{"order": "{n // 2}"}}', n)
    return reply({"content": f"{sum(result.startswith('order') for result in results)} calls succeeded"})


def calling(name: str, arguments: str, n: int) -> Response:
    function = {"name": name, "arguments": arguments}
    return reply({"tool_calls": [{"index": 0, "id": f"call-{n}", "type": "function", "function": function}]})


def reply(delta: dict[str, object]) -> Response:
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if "tool_calls" in delta else "stop"}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "stub", "choices": [choice]}
    return Response(b"data: %b\n\ndata: [DONE]\n\n" % orjson.dumps(chunk), media_type="text/event-stream")


@click.command()
@click.option("--port", type=int, required=True)
def main(port: int) -> None:
    options = {"log_level": "critical", "loop": "uvloop", "http": "httptools", "timeout_graceful_shutdown": 1}
    uvicorn.run(hub.streamable_http_app(), port=port, **options)


main()
