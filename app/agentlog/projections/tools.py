"""Tools as a model sees them, and the messages of a tool loop, made from the steps on the record."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

import orjson

from agentlog.catalog.pins import Shape
from agentlog.log.events import Json

_VALID_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}", re.ASCII)  # what every provider takes


@dataclass(frozen=True, slots=True)
class Tool:
    hub: str
    name: str
    shape: Shape


class Turn(NamedTuple):
    """A model's reply that called tools, and what it was told of each call."""

    agent: str  # the id of the agent or backend that replied
    text: str
    message: Json
    told: Sequence[str]


@dataclass(slots=True)
class Talk:
    """What a tool loop adds to a model's request, and the references that stand for it on the record."""

    tools: dict[str, Tool]
    turns: list[Turn] = field(default_factory=list)
    references: Json = field(default_factory=dict)


def _valid_name(text: str) -> str:
    return text if _VALID_NAME.fullmatch(text) else re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", text, flags=re.ASCII)[:64]


def toolbox(pinned: Iterable[Json]) -> dict[str, Tool]:
    """The tools that `tools` steps gave, by the name that the model calls. That is a tool's own where it can be."""
    tools: dict[tuple[str, str], Tool] = {}
    for data in pinned:
        for tool in data["tools"]:
            tools.setdefault((tool["hub"], tool["name"]), Tool(**tool))
    uses = Counter(name for _, name in tools)

    def alias(hub: str, name: str) -> str:
        if uses[name] == 1 and _VALID_NAME.fullmatch(name):
            return name
        return f"{_valid_name(f'{hub}_{name}')[:55]}_{sha256(f'{hub}/{name}'.encode()).hexdigest()[:8]}"

    return {alias(*key): tool for key, tool in tools.items()}


def declarations(tools: dict[str, Tool]) -> list[Json]:
    return [
        {
            "type": "function",
            "function": {
                "name": alias,
                "description": tool.shape["description"],
                "parameters": {"properties": {}} | tool.shape["inputSchema"],  # some providers insist on them
            },
        }
        for alias, tool in tools.items()
    ]


def arguments_of(call: Json) -> Json | None:
    """None unless they are a JSON object that can be sent on unchanged, which a number too large cannot."""
    try:
        value = json.loads(call["function"]["arguments"])
        return value if isinstance(value, dict) and orjson.loads(orjson.dumps(value)) == value else None
    except (ValueError, TypeError, RecursionError):
        return None


def tool_request(request: Json, call: Json) -> Json:
    """What a `tool` step sends or, for a call that is refused, what the model asked for."""
    if "hub" not in request:
        return dict(call["function"])
    return {"hub": request["hub"], "name": request["name"], "arguments": arguments_of(call)}


def told(text: str, data: Json | None, error: str | None) -> str:
    """A call's outcome, in the words that the model gets."""
    return f"Error: {error or text}" if error is not None or (data and data.get("isError")) else text


def turn_messages(turn: Turn, agent_id: str) -> list[Json]:
    """A provider gets its own fields back, and nobody else's. Nor would it accept a broken call of its own."""
    own, calls = turn.agent == agent_id, turn.message["tool_calls"]
    echoed = [
        (call if own else {"id": call["id"], "type": "function"})
        | {
            "function": {
                "name": _valid_name(call["function"]["name"]),
                "arguments": "{}" if arguments_of(call) is None else call["function"]["arguments"],
            }
        }
        for call in calls
    ]
    return [
        {"role": "assistant", "content": turn.text or None, **(turn.message if own else {}), "tool_calls": echoed},
        *({"role": "tool", "tool_call_id": c["id"], "content": text} for c, text in zip(calls, turn.told, strict=True)),
    ]
