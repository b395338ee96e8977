"""The Chat Completions protocol: encoding a request, and putting a reply together from its chunks."""

import orjson

from agentlog import limits
from agentlog.catalog.agents import ModelAgent
from agentlog.log.events import Json
from agentlog.log.events.runs import Usage
from agentlog.messages import Message, ModelRequest, ToolCall, ToolSpec, tool_name
from agentlog.outbound.calls import CallFailed, Listener, Reply
from agentlog.outbound.model_errors import reported


def encode(request: ModelRequest, agent: ModelAgent) -> Json:
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        messages += _messages(message, is_own=message.author == agent.id)
    body = {
        "model": request.model,
        "messages": messages,
        "tools": [_tool(tool) for tool in request.tools] or None,
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": request.temperature,
        agent.provider.max_tokens_field: request.max_tokens,
    }
    return {name: value for name, value in (body | request.extra).items() if value is not None}


def _messages(message: Message, *, is_own: bool) -> list[Json]:
    """A provider gets its own fields back, and nobody else's."""
    if message.role == "tool":
        return [{"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in message.results]
    if len(message.parts) == 1:
        return [{"role": message.role, "content": message.text}]
    own = message.own if is_own and message.own else {}
    calls = [_call(call) | (call.own if is_own else {}) for call in message.calls]
    return [{"role": "assistant", "content": message.text or None, **own, "tool_calls": calls}]


def _call(call: ToolCall) -> Json:
    """A provider refuses a broken call even if it is its own, so one is mended."""
    arguments = "{}" if call.parsed() is None else call.arguments
    return {"id": call.id, "type": "function", "function": {"name": tool_name(call.name), "arguments": arguments}}


def _tool(tool: ToolSpec) -> Json:
    schema = tool.schema if "properties" in tool.schema else {"properties": {}} | tool.schema  # some insist on them
    return {"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": schema}}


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
            raise reported(error)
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
        if not self.done:
            raise CallFailed("the model's stream ended before its answer did", retry=True)
        text, own = (
            "".join(self._text),
            {name: "".join(pieces) for name, pieces in self._strings.items()} | self._extras,
        )
        calls = [
            ToolCall(call["id"] or f"call_{n}", call["name"], "".join(call["arguments"]).strip() or "{}", call["own"])
            for n, call in enumerate(self._calls, 1)
        ]
        return Reply(text, self._facts | Message("assistant", (text, *calls), own).reply_data(), self._usage)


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
