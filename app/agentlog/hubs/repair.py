"""Reading a hub's JSON-RPC message that a strict parser would throw away, with a write's result in it."""

import json
import re

import msgspec

from agentlog.log.events import Json

# Every escaped backslash and whole surrogate pair is matched too, so that the group holds only half a pair.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


def read_message(data: bytes) -> Json:
    """The message, mended if it is nearly JSON-RPC. Raises `ValueError` if it is no JSON object."""
    try:
        message = _parsed(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(message, dict):
        raise ValueError("it is no JSON object")
    return _response(message) if is_response(message) else message


def is_response(message: Json) -> bool:
    return "id" in message and ("result" in message or "error" in message)


def _parsed(data: bytes) -> object:
    try:
        return msgspec.json.decode(data)  # orjson would round an id of more than 64 bits
    except ValueError:
        text = data.decode("utf-8-sig", errors="replace")
        text = _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], text)
        return json.loads(text, strict=False, parse_constant=lambda _: None)  # raw control characters, and NaN


def _response(message: Json) -> Json:
    """With its version, with exactly one of `result` and `error`, and with a result that is an object."""
    head, result = {"jsonrpc": "2.0", "id": message["id"]}, message.get("result")
    if "result" not in message or message.get("error") is not None:
        return head | {"error": message["error"]}
    return head | {"result": result if isinstance(result, dict) else {"content": result}}
