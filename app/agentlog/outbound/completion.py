"""Putting a chat completion together from its chunks, as providers really send them."""

from typing import Any

import orjson

from agentlog import limits
from agentlog.log.events import Json
from agentlog.log.events.runs import Usage
from agentlog.outbound.calls import CallFailed, Listener, Reply, quoted


class Completion:
    def __init__(self, listener: Listener) -> None:
        self.done = False  # a finish reason or `[DONE]` was seen; either is enough
        self._listener = listener
        self._text: list[str] = []
        self._strings: dict[str, list[str]] = {}  # a provider's own streamed fields, such as `reasoning_content`
        self._extras: Json = {}  # and its other ones, such as `extra_content`
        self._calls: list[Json] = []
        self._indexed: dict[object, Json] = {}
        self._facts: Json = {}
        self._usage: Usage | None = None
        self._size = 0

    def add(self, data: bytes) -> None:
        """Take one chunk, or a whole unstreamed response."""
        if data.strip() == b"[DONE]":
            self.done = True
        elif data.strip():
            try:
                self._chunk(orjson.loads(data))
            except (ValueError, TypeError, AttributeError, LookupError):
                raise CallFailed("the model sent something that is not a chat completion", retry=True) from None

    def _chunk(self, chunk: Json) -> None:
        if error := chunk.get("error"):
            raise CallFailed(f"the model reported an error: {quoted(str(error))}", retry=True)
        usage = chunk.get("usage") or {}
        counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if all(type(count) is int and 0 <= count < 2**31 for count in counts) and any(counts):
            self._usage = {"prompt_tokens": usage["prompt_tokens"], "completion_tokens": usage["completion_tokens"]}
        for choice in (chunk.get("choices") or ())[:1]:
            if choice.get("index"):  # only the first of several alternatives is the answer
                continue
            self._delta(choice.get("delta") or choice.get("message") or {})
            if reason := choice.get("finish_reason"):
                if reason in ("error", "insufficient_system_resource"):
                    raise CallFailed(f"the model gave up: {reason}", retry=True)
                self.done, self._facts = True, {"finish_reason": str(reason), "model": str(chunk.get("model") or "")}

    def _delta(self, delta: Json) -> None:
        for name, value in delta.items():
            if value is None or name == "role":
                continue
            self._size += len(value) if isinstance(value, str) else len(orjson.dumps(value))
            if self._size > limits.OUTPUT_BYTES:
                raise CallFailed(f"the model's output is longer than {limits.OUTPUT_BYTES} characters")
            if name in ("content", "refusal"):
                text = value if isinstance(value, str) else "".join(part.get("text", "") for part in value)
                self._text.append(text)
                self._listener.text(text)
            elif name == "tool_calls":
                for fragment in value:
                    self._tool_call(fragment)
            elif isinstance(value, str):
                self._strings.setdefault(name, []).append(value)
                self._listener.unseen(value)
            elif isinstance(value, list):
                self._extras.setdefault(name, []).extend(value)
            else:
                self._extras[name] = value

    def _tool_call(self, fragment: Json) -> None:
        call, function = self._indexed.get(fragment.get("index")), fragment.get("function") or {}
        if call is None or _begins_another(call, fragment.get("id"), function):
            call = self._indexed[fragment.get("index")] = {"id": "", "name": "", "arguments": [], "own": {}}
            self._calls.append(call)
        call["id"] = call["id"] or str(fragment.get("id") or "")
        call["name"] = call["name"] or str(function.get("name") or "")
        call["own"] |= {
            k: v for k, v in fragment.items() if k not in ("index", "id", "type", "function") and v is not None
        }
        if (arguments := function.get("arguments")) is not None:
            call["arguments"].append(arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode())
            self._listener.unseen(call["arguments"][-1])

    def reply(self) -> Reply:
        """`data["message"]` is all of the assistant's message but its text, to be sent back in a tool loop."""
        if not self.done:
            raise CallFailed("the model's stream ended before its answer did", retry=True)
        message: dict[str, Any] = {name: "".join(pieces) for name, pieces in self._strings.items()} | self._extras
        if self._calls:
            message["tool_calls"] = [
                {
                    "id": call["id"] or f"call_{n}",
                    "type": "function",
                    "function": {"name": call["name"], "arguments": "".join(call["arguments"]).strip() or "{}"},
                    **call["own"],
                }
                for n, call in enumerate(self._calls, 1)
            ]
        return Reply("".join(self._text), self._facts | ({"message": message} if message else {}), self._usage)


def _begins_another(call: Json, call_id: object, function: Json) -> bool:
    """Some providers give every call the same index, or none, and some of those give no ids either."""
    if call_id and call["id"] and call_id != call["id"]:
        return True
    if not (function.get("name") and call["name"]):
        return False
    if function["name"] != call["name"]:
        return True
    if not (function.get("arguments") and call["arguments"] and call["arguments"][-1].rstrip().endswith("}")):
        return False
    if call_id:  # the same call, repeated
        return False
    try:
        orjson.loads("".join(call["arguments"]))
    except ValueError:
        return False
    return True
