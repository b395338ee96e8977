"""What models are asked and what they reply, in no provider's terms. Each protocol's module encodes these."""

import json
import re
from typing import Any, Literal, NamedTuple

import orjson
from msgspec import Struct

Json = dict[str, Any]

_TOOL_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)
_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL | re.IGNORECASE)
# The finish reasons, in every protocol, that say that the model was through. Any other may mean that it was cut short.
_GOOD_ENDINGS = frozenset(
    ("stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "tool_use", "eos", "eos_token", "completed")
)
NO_JSON = object()


def ends_an_answer(finish_reason: str | None) -> bool:
    return finish_reason is None or finish_reason.lower() in _GOOD_ENDINGS


def json_in(text: str) -> Any:
    """The JSON value that is the whole of a reply, bare or in one code fence, or else `NO_JSON`."""
    fenced = _FENCED.fullmatch(text.strip())
    return _exact_json(fenced[1] if fenced else text)


def _exact_json(text: str) -> Any:
    """A value that cannot be passed on unchanged, such as a number too large, counts as none."""
    try:
        value = json.loads(text)
        return value if orjson.loads(orjson.dumps(value)) == value else NO_JSON
    except (ValueError, TypeError, RecursionError):
        return NO_JSON


def tool_name(text: str) -> str:
    """The nearest name that every provider takes."""
    return text if _TOOL_NAME.fullmatch(text) else re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", text, flags=re.ASCII)[:64]


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # as the model wrote them
    own: Json = {}  # the provider's own fields, such as a signature

    def parsed(self) -> Json | None:
        """The arguments, if they are a JSON object that can be sent on unchanged."""
        value = _exact_json(self.arguments)
        return value if isinstance(value, dict) else None


class ToolResult(Struct, frozen=True):
    call_id: str
    text: str


Part = str | ToolCall | ToolResult


class Message(Struct):
    """A `tool` message holds the results of all the calls in the message before it."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    own: Json | None = None  # the provider's own fields, such as its reasoning
    author: str | None = None  # the id of the agent or backend that replied; `own` fields go back to it alone

    @property
    def text(self) -> str:
        first = self.parts[0]
        return first if isinstance(first, str) else ""

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @classmethod
    def of_reply(cls, text: str, data: Json | None, author: str | None = None) -> "Message":
        """From the `text` and `data` of a finished step."""
        own = dict((data or {}).get("message", {}))
        calls = [
            ToolCall(
                call["id"],
                call["function"]["name"],
                call["function"]["arguments"],
                {name: value for name, value in call.items() if name not in ("id", "type", "function")},
            )
            for call in own.pop("tool_calls", ())
        ]
        return cls("assistant", (text, *calls), own, author)

    def identity(self) -> list[object]:
        return [self.role, *map(_part_identity, self.parts)]

    def reply_data(self) -> Json:
        """What a finished step records of this reply beside its text. The shape is the same for every provider."""
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}, **c.own}
            for c in self.calls
        ]
        message = (self.own or {}) | ({"tool_calls": calls} if calls else {})
        return {"message": message} if message else {}


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    schema: Json


class HistoryDigest(NamedTuple):
    """The remembered messages of a request. They are hashed once, however many requests begin with them."""

    messages: int
    digest: str


class ModelRequest(Struct):
    model: str
    system: str
    messages: list[Message]
    tools: list[ToolSpec]
    temperature: float | None
    max_tokens: int | None
    extra: Json  # the agent's `extra_body`
    output_schema: Json | None = None
    history: HistoryDigest | None = None  # stands for the first of the messages

    def identity(self) -> Json:
        """All that makes this the same question as another. Its digest is on the record, so this shape is frozen.

        A new field may be added only if it is left out while unset.
        """
        identity = self.in_full(self.history.messages if self.history else 0)
        return identity | {"history": self.history.digest} if self.history else identity

    def in_full(self, first_message: int = 0) -> Json:
        identity = {
            "model": self.model,
            "system": self.system,
            "messages": [message.identity() for message in self.messages[first_message:]],
            "tools": [[tool.name, tool.description, tool.schema] for tool in self.tools],
            "options": [self.temperature, self.max_tokens, self.extra],
        }
        return identity | {"output_schema": self.output_schema} if self.output_schema else identity


def _part_identity(part: Part) -> str | list[str]:
    if isinstance(part, str):
        return part
    return ["call", part.name, part.arguments] if isinstance(part, ToolCall) else ["result", part.text]
