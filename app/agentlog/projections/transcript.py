"""A recorded request to a model, in any of the protocols, as the messages that a person reads.

The request may come from users' code, so no shape is relied on. What is not recognised is shown as JSON.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from agentlog.log.events import Json

_SYSTEM_FIELDS = ("system", "instructions")
_MESSAGE_FIELDS = ("messages", "input")


class Passage(NamedTuple):
    role: str  # system, user, assistant, tool, or whatever else the request says
    text: str
    tool: str | None = None  # the one that it calls, with `text` as the arguments, or whose result it is


class Transcript(NamedTuple):
    passages: list[Passage]
    tools: list[str]  # those on offer
    options: Json  # all else, such as the model's name


def transcript_of(request: Json) -> Transcript | None:
    """None if it is no request to a model."""
    body = request.get("json") if "api" in request else request  # as a python agent's is recorded
    if not (isinstance(body, dict) and "model" in body and (said := _first(body, *_MESSAGE_FIELDS))):
        return None
    reader = _Reader()
    passages = [passage for name in _SYSTEM_FIELDS for passage in reader.content("system", body.get(name))]
    passages += [passage for message in _listed(said) for passage in reader.message(message)]
    options = {name: value for name, value in body.items() if name not in (*_SYSTEM_FIELDS, *_MESSAGE_FIELDS, "tools")}
    tools = [_text(_first(_function(tool), "name", "type")) for tool in _listed(body.get("tools"))]
    return Transcript(passages, tools, options)


class _Reader:
    def __init__(self) -> None:
        self._called: dict[str, str] = {}  # tools, by the id of their call

    def message(self, message: Any) -> Iterator[Passage]:
        if not (isinstance(message, dict) and "role" in message):
            yield from self.content("user" if isinstance(message, str) else "assistant", message)
        elif message["role"] == "tool":
            yield self._result(message)
        else:
            yield from self.content(_text(message["role"]), message.get("content"))
            yield from map(self._call, _listed(message.get("tool_calls")))

    def content(self, role: str, content: Any) -> Iterator[Passage]:
        for block in _listed(content):
            match block:
                case {"type": "tool_use" | "function_call"}:
                    yield self._call(block)
                case {"type": "tool_result" | "function_call_output"}:
                    yield self._result(block)
                case _:
                    yield Passage(role, _words(block))

    def _call(self, call: Any) -> Passage:
        function = _function(call)
        name = self._called[_text(_first(call, "call_id", "id"))] = _text(_first(function, "name"))
        return Passage("assistant", _text(_first(function, "arguments", "input")), name)

    def _result(self, result: Json) -> Passage:
        name = self._called.get(_text(_first(result, "tool_call_id", "tool_use_id", "call_id")))
        return Passage("tool", "\n".join(map(_words, _listed(_first(result, "content", "output")))), name)


def _function(holder: Any) -> Any:
    return _first(holder, "function") or holder


def _first(holder: Any, *names: str) -> Any:
    return next((holder[name] for name in names if name in holder), None) if isinstance(holder, dict) else None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _words(block: Any) -> str:
    text = _first(block, "text")
    return _text(block if text is None else text)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()
