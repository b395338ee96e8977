"""Anthropic's Messages protocol."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from agentlog.catalog.agents import ModelAgent
from agentlog.log.events import Json
from agentlog.log.references import parsed
from agentlog.messages import Message, ModelRequest, ToolCall, ToolSpec, ends_an_answer
from agentlog.outbound import decoding
from agentlog.outbound.calls import Listener
from agentlog.outbound.decoding import arguments_of, malformed, text_of, tokens, unfinished, usage_of
from agentlog.outbound.encoding import is_blank, sendable, with_extras
from agentlog.outbound.schemas import closed_schema, tool_schema

_STREAMED_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def url(base: str) -> str:
    """Anthropic's own clients take an address without the version, and OpenAI's one with it."""
    return f"{base.removesuffix('/v1')}/v1/messages"


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}


def encode(request: ModelRequest, agent: ModelAgent) -> Json:
    shape = request.output_schema and closed_schema(request.output_schema)
    body = {
        "model": request.model,
        "system": request.system if request.system.strip() else None,
        "messages": [_message(message) for message in sendable(request, agent.id)],
        "tools": [_tool(tool) for tool in request.tools] or None,
        "stream": True,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "output_config": {"format": {"type": "json_schema", "schema": shape}} if shape else None,
    }
    return with_extras(body, request)


def _message(message: Message) -> Json:
    if message.role == "tool":
        results = [{"type": "tool_result", "tool_use_id": r.call_id, "content": r.text} for r in message.results]
        return {"role": "user", "content": results}
    is_plain = len(message.parts) == 1 and not message.own
    return {"role": message.role, "content": message.text if is_plain else list(_blocks(message))}


def _blocks(message: Message) -> Iterator[Json]:
    """Thinking is signed, so it goes back unchanged and in its place."""
    calls = iter(message.calls)
    for block in (message.own or {}).get("content") or [{"type": "text"}]:
        if block["type"] == "tool_use":
            yield _call(next(calls))
        elif block["type"] == "text" and "text" not in block:
            if message.text:
                yield {"type": "text", "text": message.text}
        else:
            yield block
    yield from map(_call, calls)


def _call(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": parsed(call.parsed() or {}, call.arguments)}


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool_schema(tool.schema)}


class _TextDelta(msgspec.Struct, gc=False):
    type: Literal["text_delta"]
    text: str


class _TextEvent(decoding.TextEvent):
    type: Literal["content_block_delta"]
    index: int
    delta: _TextDelta


_read_text_event = msgspec.json.Decoder(_TextEvent).decode


class Decoder(decoding.Decoder):
    def __init__(self, listener: Listener | None = None, starts_in_reasoning: bool = False) -> None:
        super().__init__(listener, starts_in_reasoning)
        self._blocks: dict[int, Json] = {}
        self._open: dict[int, dict[str, list[str]]] = {}  # the pieces of each block that has not stopped, by field
        self._counts: dict[str, int] = {}

    def _text_event(self, data: bytes) -> str | None:
        event = _read_text_event(data)
        if event.index not in self._open or self._blocks[event.index]["type"] != "text":
            return None
        if piece := event.delta.text:
            self._open[event.index].setdefault("text", []).append(piece)
        return piece

    def _event(self, event: Json) -> None:
        """An event of an unknown type is passed over, as the protocol asks."""
        match event.get("type"):
            case "content_block_delta":
                self._delta(self._open[event["index"]], self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_stop":
                self._stop(event["index"])
            case "message_start":
                if self._blocks:  # a gateway has started again halfway
                    raise malformed()
                self._facts(event["message"], event["message"].get("usage"))
            case "message_delta":
                self._facts(event["delta"], event.get("usage"))
            case "message_stop":
                self.done = self.over = True
            case "message":
                for index, block in enumerate(event["content"]):
                    self._start(index, block)
                    self._stop(index)
                self._facts(event, event.get("usage"))
                self.done = self.over = True

    def _start(self, index: int, block: Json) -> None:
        if index in self._blocks:
            raise malformed()
        self._blocks[index], self._open[index] = block, {}
        text = text_of(block.get("text")) if block["type"] == "text" else ""
        self._count(len(str([index, block | {"text": ""} if text else block])))
        if text:
            self._hear_text(text)

    def _delta(self, pieces: dict[str, list[str]], block: Json, delta: Json) -> None:
        if not (name := _STREAMED_FIELDS.get(delta["type"])):
            return
        piece, earlier = text_of(delta[name]), pieces.setdefault(name, [])
        if piece:
            earlier.append(piece)
        if name == "signature":
            self._count(len(piece))
        elif name == block["type"] == "text":
            self._hear_text(piece)
        else:
            self._hear_unseen(piece)

    def _stop(self, index: int) -> None:
        block = self._blocks[index]
        for name, pieces in self._open.pop(index).items():
            block[name] = text_of(block.get(name)) + "".join(pieces)

    def _facts(self, message: Json, usage: Json | None) -> None:
        """Counts are running totals, and the three kinds of input do not overlap."""
        self._finish(message.get("stop_reason"))
        self.model = str(message.get("model") or self.model)
        counts = self._counts
        for name in ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
            counts[name] = tokens((usage or {}).get(name)) or counts.get(name, 0)
        cached, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
        self.usage = usage_of(counts["input_tokens"] + cached + written, counts["output_tokens"], 0, cached, written)

    def _assemble(self) -> tuple[str, list[ToolCall], Json]:
        """Its own field `content` has the blocks in their order, without the text and calls that are kept anyway."""
        if self._open and ends_an_answer(self.finish_reason):
            raise unfinished()
        for index in list(self._open):
            self._stop(index)
        blocks = [block for _, block in sorted(self._blocks.items())]
        texts = [text_of(block.get("text")) for block in blocks if block["type"] == "text"]
        calls, content = [], []
        for block in blocks:
            if block["type"] == "tool_use":
                arguments = block.get("partial_json") or arguments_of(block.get("input") or None)
                calls.append(ToolCall(text_of(block.get("id")), text_of(block["name"]), arguments))
                content.append({"type": "tool_use"})
            elif block["type"] != "text":
                content.append(_with_input(block))
            elif not is_blank(text_of(block.get("text"))):
                content.append({"type": "text", **({"text": block["text"]} if len(texts) > 1 else {})})
        is_plain = all(block["type"] in ("text", "tool_use") for block in content)
        return "".join(texts), calls, {} if is_plain else {"content": content}


def _with_input(block: Json) -> Json:
    """A tool that the provider runs itself has its input streamed too."""
    streamed = block.pop("partial_json", "")
    return block | {"input": ToolCall("", "", streamed).parsed() or {}} if streamed else block
