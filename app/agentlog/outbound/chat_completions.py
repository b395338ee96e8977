"""The Chat Completions protocol, as OpenAI defines it and as the many servers that copy it really speak it."""

import re
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from agentlog import limits
from agentlog.catalog.agents import ModelAgent
from agentlog.log.events import Json
from agentlog.messages import Message, ModelRequest, ToolCall, ToolSpec, ends_an_answer
from agentlog.outbound import decoding
from agentlog.outbound.calls import Listener
from agentlog.outbound.decoding import arguments_of, check_size, text_of, tokens, usage_of
from agentlog.outbound.encoding import REASONING_IS_OPTIONAL, sendable, with_extras
from agentlog.outbound.model_errors import reported
from agentlog.outbound.schemas import openai_format, tool_schema

# Gateways pass these models' demands on, so they are known by the model's name as well as by the address.
_WANTS_REASONING = re.compile(r"deepseek|kimi|moonshot", re.IGNORECASE)
_WANTS_SIGNATURE = re.compile(r"gemini|generativelanguage", re.IGNORECASE)
_ERROR_FIELDS = ("message", "detail", "msg", "error_code", "error_msg", "error_type")  # in a chunk with no choices
_MOST_PARSED_CHARS = 16 * limits.OUTPUT_BYTES
_NO_REASONING = {"reasoning_content": "(not kept)"}
_NO_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def url(base: str) -> str:
    return f"{base}/chat/completions"


def headers(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def encode(request: ModelRequest, agent: ModelAgent) -> Json:
    names = f"{agent.kind} {request.model} {agent.base_url}"
    reasoning = _NO_REASONING if request.tools and _WANTS_REASONING.search(names) else {}
    signature = _NO_SIGNATURE if request.tools and _WANTS_SIGNATURE.search(names) else {}
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
    for message in sendable(request, agent.id):
        messages += _messages(message, reasoning, signature)
    # OpenAI's newer models refuse the old name of the limit. Ollama ignores the new one, and some refuse both.
    is_new = agent.is_openai_model or request.extra.get("max_completion_tokens")
    wants_no_reasoning = request.model in REASONING_IS_OPTIONAL and (request.tools or request.temperature is not None)
    body = {
        "model": request.model,
        "messages": messages,
        "tools": [_tool(tool) for tool in request.tools] or None,
        "stream": True,
        "stream_options": {"include_usage": True},
        "temperature": request.temperature,
        "reasoning_effort": "none" if wants_no_reasoning else None,
        "max_completion_tokens" if is_new else "max_tokens": request.max_tokens,
        "response_format": _response_format(request, agent),
    }
    return with_extras(body, request)


def _messages(message: Message, reasoning: Json, signature: Json) -> list[Json]:
    """`reasoning` and `signature` stand in where the provider wants its own fields on what it did not write."""
    if message.role == "tool":
        return [{"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in message.results]
    if message.role == "user":
        return [{"role": "user", "content": message.text}]
    own = message.own if message.own and (reasoning or len(message.parts) > 1) else {}
    encoded = {"role": "assistant", "content": message.text or None, **own}
    if not own.get("reasoning_content"):
        encoded |= reasoning
    if len(message.parts) > 1:
        calls = [_call(call) for call in message.calls]
        if not any(message.calls[0].own.get(name) or own.get(name) for name in ("extra_content", "reasoning_details")):
            calls[0] |= signature
        encoded["tool_calls"] = calls
    return [encoded]


def _call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}, **call.own}


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool_schema(tool.schema)}
    return {"type": "function", "function": function}


def _response_format(request: ModelRequest, agent: ModelAgent) -> Json | None:
    """Servers other than OpenAI's hold the whole reply to the format, which leaves the model no way to call a tool."""
    shape = request.output_schema and openai_format(request.output_schema)
    if not shape or (request.tools and not agent.is_openai_model):
        return None
    if "deepseek" in f"{agent.kind} {agent.base_url}":  # it takes no schema
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": shape}


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    own: Json = field(default_factory=dict)
    is_echo: bool = False  # it began by repeating the name of the call before it, in the same place


class _Calls:
    """Puts tool calls together from their fragments.

    Servers differ in what marks a new call: some give every call one index or none, some no ids, and some a new id or
    the name again in every fragment. In doubt a fragment continues a call, since a call too many may be a write.
    """

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._parsed_chars = 0

    def add(self, fragment: Json, index: object) -> str:
        """Returns the fragment's piece of the arguments."""
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), text_of(function.get("name"))
        arguments = arguments_of(function.get("arguments"))
        call = self._by_index.get(index)
        if index is None and not name:
            call = self._by_id.get(call_id, call)
        if call is None or self._begins_another(call, call_id, name, arguments, index):
            call = self._by_index[index] = _Call(is_echo=call is not None and call.name == name)
            self._calls.append(call)
        if call_id and not call.id:
            call.id, self._by_id[call_id] = call_id, call
        if name != call.name:
            call.name += name
        call.own |= {
            k: v for k, v in fragment.items() if k not in ("index", "id", "type", "function") and v is not None
        }
        is_repeat = name and call.arguments == [arguments] and self._is_whole(call)
        if arguments and not is_repeat:
            call.arguments.append(arguments)
        return arguments

    def _is_whole(self, call: _Call) -> bool:
        """Raises `ValueError` for a stream that would have us parse a long call again at every fragment."""
        if not (call.arguments and call.arguments[-1].rstrip().endswith("}")):
            return False
        arguments = "".join(call.arguments)
        self._parsed_chars += len(arguments)
        if self._parsed_chars > _MOST_PARSED_CHARS:
            raise ValueError
        return ToolCall("", "", arguments).parsed() is not None

    def _begins_another(self, call: _Call, call_id: str, name: str, arguments: str, index: object) -> bool:
        if not (name and call.name):
            return False
        has_new_id = bool(call_id and call.id and call_id != call.id)
        if name != call.name:
            return has_new_id or bool(call.arguments)  # or else the name itself comes in pieces
        is_same_call = call_id and not has_new_id and (index is not None or call.arguments in ([arguments], ["{}"]))
        return not is_same_call and arguments.lstrip()[:1] in ("", "{") and self._is_whole(call)

    def finished(self) -> list[ToolCall]:
        calls: list[_Call] = []
        for call in self._calls:
            if call.is_echo and not call.arguments:
                continue
            if not call.name and calls and not self._is_whole(calls[-1]):  # each fragment came with a new index
                calls[-1].arguments += call.arguments
            elif call.name or call.arguments:
                calls.append(call)
        return [ToolCall(call.id, call.name, "".join(call.arguments), call.own) for call in calls]


class _TextDelta(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    content: str
    role: str | None = None
    # Some servers write every field in every chunk.
    refusal: None = None
    reasoning: None = None
    reasoning_content: None = None
    tool_calls: None = None
    function_call: None = None


class _TextChoice(msgspec.Struct, gc=False):
    delta: _TextDelta
    index: Literal[0] = 0
    finish_reason: None = None
    error: None = None


class _TextChunk(decoding.TextEvent):
    choices: tuple[_TextChoice]
    usage: None = None
    type: None = None


_read_text_chunk = msgspec.json.Decoder(_TextChunk).decode


class Decoder(decoding.Decoder):
    def __init__(self, listener: Listener | None = None, starts_in_reasoning: bool = False) -> None:
        super().__init__(listener, starts_in_reasoning)
        self._text: list[str] = []
        self._strings: dict[str, list[str]] = {}  # a provider's own streamed fields, such as `reasoning_content`
        self._extras: Json = {}  # and its other ones, such as `extra_content`
        self._name_chars = 0  # in the names of those fields
        self._calls = _Calls()

    def _on_done_marker(self) -> None:
        self.done = self.over = True  # some servers send this and no finish reason

    def _text_event(self, data: bytes) -> str:
        piece = _read_text_chunk(data).choices[0].delta.content
        if piece:
            self._text.append(piece)
        return piece

    def _event(self, event: Json) -> None:
        if usage := event.get("usage"):
            self._usage(usage)
        elif not event.get("choices") and any(map(event.get, _ERROR_FIELDS)):
            raise reported(event)
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("index"):  # only the first of several alternatives is the answer
                continue
            if delta := choice.get("delta"):
                if self.done and ends_an_answer(self.finish_reason) and any(map(delta.get, ("content", "tool_calls"))):
                    self.done, self.finish_reason = False, None  # a reason vouches only for what came before it
                self._delta(delta, is_piece=True)
            elif (message := choice.get("message")) and not self._chars:  # some streams end with the whole again
                self._delta(message, is_piece=False)
                self.done |= not self._is_stream
            if error := choice.get("error"):
                raise reported(error)
            if reason := choice.get("finish_reason"):
                self._finish(reason)
                self.done, self.model = self.done or bool(self.finish_reason), str(event.get("model") or "")

    def _usage(self, usage: Json) -> None:
        details, completion = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens")
        reasoning = tokens((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        if reasoning > tokens(completion):  # so it cannot be a part of them
            completion = reasoning + tokens(completion)
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        counts = usage.get("prompt_tokens"), completion, usage.get("total_tokens")
        self.usage = usage_of(*counts, cached, details.get("cache_write_tokens")) or self.usage

    def _delta(self, delta: Json, *, is_piece: bool) -> None:
        for name, value in delta.items():
            if value is None or name == "role":
                continue
            if name in ("content", "refusal"):
                self._content(value)
            elif name == "tool_calls":
                for n, fragment in enumerate(value):
                    self._call_fragment(fragment, fragment.get("index") if is_piece else n)
            elif name == "function_call":  # the form before `tool_calls`
                self._call_fragment({"function": value}, 0)
            else:
                self._own_field(name, value)

    def _call_fragment(self, fragment: Json, index: object) -> None:
        piece = self._calls.add(fragment, index)
        self._count(len(str(fragment)) - len(piece))
        self._hear_unseen(piece)

    def _own_field(self, name: str, value: object) -> None:
        if name not in self._strings and name not in self._extras:
            self._name_chars += len(name)  # apart from `_count`, since an empty field is no output
            check_size(self._name_chars)
        if isinstance(value, str):
            pieces = self._strings.setdefault(name, [])
            if value:
                pieces.append(value)
            self._hear_unseen(value)
            return
        self._count(len(str(value)))
        if isinstance(value, list):
            self._extras.setdefault(name, []).extend(value)
        else:
            self._extras[name] = value

    def _content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            if content:
                self._text.append(content)
            self._hear_text(content)
            return
        for part in content:
            if part.get("type") in (None, "text", "output_text"):
                self._content(text_of(part.get("text")))
            else:  # such as Mistral's `thinking`
                self._reasoning_parts.append(arguments_of(part))
                self._hear_unseen(self._reasoning_parts[-1])

    def _assemble(self) -> tuple[str, list[ToolCall], Json]:
        own: Json = {name: "".join(pieces) for name, pieces in self._strings.items()} | self._extras
        if isinstance(details := self._extras.get("reasoning_details"), list):
            own["reasoning_details"] = _merged_details(details)
        return "".join(self._text), self._calls.finished(), own


def _merged_details(pieces: list[Json]) -> list[Json]:
    """OpenRouter streams one block of reasoning as many, and wants it back as one. Encrypted blocks come whole."""
    groups: list[list[Json]] = []
    open_groups: dict[tuple[object, object], list[Json]] = {}
    for piece in pieces:
        key = piece.get("index"), piece.get("type")
        group = open_groups.get(key)
        if group is None or "data" in piece or (group[-1].get("signature") and piece.get("text")):
            groups.append(group := [])
        open_groups[key] = group
        group.append(piece)
    merged = []
    for group in groups:
        block: Json = {}
        for piece in group:
            block |= {name: value for name, value in piece.items() if value or name not in block}
        texts = {name: "".join(text_of(p.get(name)) for p in group) for name in ("text", "summary") if name in block}
        merged.append(block | texts)
    return merged
