"""A stand-in for a language model: three fixed rules behind the chat completions API, so that no key is needed."""

import json
import re

from starlette.requests import Request
from starlette.responses import JSONResponse


def calling(*calls: tuple[str, dict[str, str]]) -> dict[str, object]:
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in calls]
    return {
        "tool_calls": [{"id": f"{f['name']}-{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    }


def next_message(messages: list[dict[str, str]]) -> dict[str, object]:
    """List the orders. Refund those that the user named, if asked to. Then say what the tools said."""
    asked = max(n for n, message in enumerate(messages) if message["role"] == "user")
    question = messages[asked]["content"]
    results = [message["content"] for message in messages[asked:] if message["role"] == "tool"]
    if not results:
        return calling(("list_orders", {}))
    if results[0].startswith("Error") or results[1:]:
        return {"content": " ".join(results[1:] or results)}
    if "refund" in question.lower() and (named := re.findall(r"\d+", question)):
        return calling(*(("refund_order", {"order_id": order_id}) for order_id in dict.fromkeys(named)))
    orders = json.loads(results[0]).items()
    return {"content": "\n".join(f"{n}: {order['item']}, {order['total']}, {order['status']}" for n, order in orders)}


async def complete(request: Request) -> JSONResponse:
    message = next_message((await request.json())["messages"])
    return JSONResponse(
        {"choices": [{"message": message, "finish_reason": "stop" if "content" in message else "tool_calls"}]}
    )
