"""Mending a hub's JSON-RPC message that the SDK's strict parser would throw away, with a write's result in it."""

import json
import re
from typing import Any

import orjson

# Every escaped backslash and whole surrogate pair is matched too, so that the group holds only half a pair.
_ESCAPE = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


def repaired(message: bytes) -> bytes:
    """The message as valid JSON-RPC if it nearly is. Anything else comes back with only its characters mended."""
    try:
        parsed = orjson.loads(message)
    except orjson.JSONDecodeError:
        pass
    else:
        if not _is_response(parsed) or _response(parsed) == parsed:
            return message
    text = message.decode(errors="replace").removeprefix("\ufeff")
    text = _ESCAPE.sub(lambda found: r"\ufffd" if found[1] else found[0], text)
    try:
        parsed = json.loads(text, strict=False, parse_constant=lambda _: None)  # raw control characters, and NaN
        return json.dumps(_response(parsed) if _is_response(parsed) else parsed).encode()
    except (ValueError, RecursionError):
        return text.encode()


def repaired_line(line: bytes) -> bytes:
    """One line of an event stream, with its ending."""
    if not line.startswith(b"data:"):
        return line.decode(errors="replace").encode()
    data = line[5:].rstrip(b"\r\n")
    return b"data:" + repaired(data) + line[5 + len(data) :]


def _is_response(message: Any) -> bool:
    return isinstance(message, dict) and "id" in message and ("result" in message or "error" in message)


def _response(message: dict[str, Any]) -> dict[str, Any]:
    """With its version, with exactly one of `result` and `error`, and with a result that is an object."""
    head, result = {"jsonrpc": "2.0", "id": message["id"]}, message.get("result")
    if "result" not in message or message.get("error") is not None:
        return head | {"error": message["error"]}
    return head | {"result": result if isinstance(result, dict) else {"content": result}}
