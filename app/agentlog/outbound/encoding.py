"""What every protocol's encoder shares: messages in a state that any provider takes.

Text that needs no mending passes through as the same object, which is how the log knows that it has it already.
"""

import re
from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from agentlog.log.events import Json
from agentlog.messages import Message, ModelRequest, Part, ToolCall, ToolResult, tool_name

EMPTY = "(empty)"  # in place of a blank message or result, which providers refuse
# These reason unless told not to, and then refuse a temperature and, through Chat Completions, tools.
REASONING_IS_OPTIONAL = ("gpt-6-luna", "gpt-6-sol")
_PLAIN_ID = re.compile(r"[\w-]{1,40}", re.ASCII)


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def sendable(request: ModelRequest, agent_id: str) -> Iterator[Message]:
    """The request's messages: none blank, each call well formed, and no id used twice.

    Only the agent that wrote a message gets its provider's own fields back. A message is mended by those before it
    alone, so a longer request begins with the same bytes, as providers' caches and signatures need.
    """
    used: set[str] = set()
    spare_ids = (f"call{n:05}" for n in count(1))  # nine letters and digits, the strictest form that a provider asks
    ids: list[str] = []  # of the latest calls

    def mended(call: ToolCall, is_own: bool) -> ToolCall:
        call_id = call.id if is_own or _PLAIN_ID.fullmatch(call.id) else next(spare_ids)
        while call_id in used:
            call_id = next(spare_ids)
        used.add(call_id)
        arguments = "{}" if call.parsed() is None else call.arguments  # a broken call is refused even by its author
        return ToolCall(call_id, tool_name(call.name), arguments, call.own if is_own else {})

    for message in request.messages:
        parts: tuple[Part, ...]
        is_own = message.author == agent_id
        if message.role == "tool":
            results = zip(ids, message.results, strict=True)
            parts = tuple(ToolResult(call_id, EMPTY if is_blank(r.text) else r.text) for call_id, r in results)
        elif len(message.parts) > 1:
            calls = [mended(call, is_own) for call in message.calls]
            parts, ids = ("" if is_blank(message.text) else message.text, *calls), [call.id for call in calls]
        elif is_blank(message.text):
            parts = (EMPTY,)
        elif message.own:
            parts = message.parts
        else:
            yield message
            continue
        yield replace(message, parts=parts, own=message.own if is_own else None)


def with_extras(body: Json, request: ModelRequest) -> Json:
    """The body with the agent's `extra_body`, whose objects add to ours, and without what is None."""
    merged = dict(body)
    for name, value in request.extra.items():
        ours = body.get(name)
        merged[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
    return {name: value for name, value in merged.items() if value is not None}
