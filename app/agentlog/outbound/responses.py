"""OpenAI's Responses protocol. Nothing is stored at the provider, so its reasoning travels with each request."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from agentlog.catalog.agents import ModelAgent
from agentlog.log.events import Json
from agentlog.messages import Message, ModelRequest, ToolCall, ToolSpec
from agentlog.outbound import decoding
from agentlog.outbound.calls import Listener
from agentlog.outbound.chat_completions import headers
from agentlog.outbound.decoding import arguments_of, check_size, text_of, usage_of
from agentlog.outbound.encoding import REASONING_IS_OPTIONAL, sendable, with_extras
from agentlog.outbound.model_errors import reported
from agentlog.outbound.schemas import openai_format, tool_schema

__all__ = ["Decoder", "encode", "headers", "url"]

_LEAST_TOKENS = 16  # OpenAI refuses a lower limit
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def url(base: str) -> str:
    return f"{base}/responses"


def encode(request: ModelRequest, agent: ModelAgent) -> Json:
    limit = request.max_tokens
    shape = request.output_schema and openai_format(request.output_schema)
    wants_no_reasoning = request.temperature is not None and request.model in REASONING_IS_OPTIONAL
    body = {
        "model": request.model,
        "instructions": request.system if request.system.strip() else None,
        "input": [item for message in sendable(request, agent.id) for item in _items(message)],
        "tools": [_tool(tool) for tool in request.tools] or None,
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"] if request.tools or request.output_schema else None,
        "temperature": request.temperature,
        "reasoning": {"effort": "none"} if wants_no_reasoning else None,
        "max_output_tokens": max(limit, _LEAST_TOKENS) if limit and agent.is_openai_model else limit,
        "text": {"format": {"type": "json_schema", **shape}} if shape else None,
    }
    return with_extras(body, request)


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        for result in message.results:
            yield {"type": "function_call_output", "call_id": result.call_id, "output": result.text}
        return
    calls = iter(message.calls)
    output = message.own.get("output") if message.own else None
    if output is None and message.text:
        yield {"type": "message", "role": message.role, "content": message.text}
    for item in output or ():
        if item["type"] == "function_call":
            yield item | _call(next(calls))
        elif item["type"] == "message" and "content" not in item:
            if message.text:
                yield item | {"content": [{"type": "output_text", "text": message.text, "annotations": []}]}
        elif item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content"):
            yield item  # reasoning with neither is only a name for something that the provider has not stored
    yield from map(_call, calls)


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _tool(tool: ToolSpec) -> Json:
    """Left to itself, the API makes every optional argument required."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool_schema(tool.schema)}
    return {"type": "function", **function, "strict": False}


class _TextEvent(decoding.TextEvent):
    type: Literal["response.output_text.delta"]
    output_index: int
    delta: str


_read_text_event = msgspec.json.Decoder(_TextEvent).decode


class Decoder(decoding.Decoder):
    """Deltas are only for the listener. The reply is taken from the last event, which repeats all of it."""

    def __init__(self, listener: Listener | None = None, starts_in_reasoning: bool = False) -> None:
        super().__init__(listener, starts_in_reasoning)
        self._commentary: set[object] = set()  # the places of messages that are no part of the answer
        self._finished: dict[int, Json] = {}
        self._output: list[Json] = []
        self._repeated_chars = 0

    def _text_event(self, data: bytes) -> str | None:
        event = _read_text_event(data)
        return None if event.output_index in self._commentary else event.delta

    def _event(self, event: Json) -> None:
        kind = event.get("type") or ""
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            hear = self._hear_unseen if event.get("output_index") in self._commentary else self._hear_text
            hear(text_of(event["delta"]))
        elif kind.endswith(".delta"):
            self._hear_unseen(text_of(event["delta"]))
        elif kind == "response.output_item.added" and event["item"].get("phase") == "commentary":
            self._count(len(str(event["output_index"])))
            self._commentary.add(event["output_index"])
        elif kind == "response.output_item.done":
            self._count_repeated(event)
            self._finished[event.get("output_index", len(self._finished))] = event["item"]
        elif kind in _ENDINGS:
            self._response(event["response"], kind.removeprefix("response."))
        elif event.get("object") == "response":
            self._response(event, None)

    def _response(self, response: Json, ending: str | None) -> None:
        status = response.get("status")
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            counts = usage.get("input_tokens"), usage.get("output_tokens"), usage.get("total_tokens")
            self.usage = usage_of(*counts, details.get("cached_tokens"), details.get("cache_write_tokens"))
        if response.get("error") or "failed" in (status, ending):
            raise reported(response.get("error") or "the response failed")
        # A few servers leave the output out here, having sent each item of it already.
        self._output = response.get("output") or [item for _, item in sorted(self._finished.items())]
        self._repeated_chars = 0
        self._count_repeated(self._output)
        self._finish((response.get("incomplete_details") or {}).get("reason"))
        for reason in (status, ending, *(item.get("status") for item in self._output if item["type"] != "reasoning")):
            self._finish(reason)
        self.model, self.done, self.over = str(response.get("model") or ""), True, True

    def _count_repeated(self, items: object) -> None:
        """Whole items repeat their deltas, so they have the limit to themselves."""
        self._repeated_chars += len(str(items))
        check_size(self._repeated_chars)

    def _assemble(self) -> tuple[str, list[ToolCall], Json]:
        """Its own field `output` has the items in their order, without the text and the calls that are kept anyway."""
        answers = [item for item in self._output if item["type"] == "message" and item.get("phase") != "commentary"]
        text = "\n\n".join(filter(None, map(_text_in, answers)))
        calls, output = [], []
        for item in self._output:
            kept = {name: value for name, value in item.items() if value is not None}
            if item["type"] == "function_call":
                calls.append(
                    ToolCall(text_of(item.get("call_id")), text_of(item["name"]), arguments_of(item["arguments"]))
                )
                kept = {name: value for name, value in kept.items() if name not in ("call_id", "name", "arguments")}
            elif answers and item is answers[0]:
                kept.pop("content", None)
            elif item["type"] == "message" and (item.get("phase") != "commentary" or not _text_in(item).strip()):
                continue
            output.append(kept)
        is_plain = len(output) == 1 and bool(answers)
        return text, calls, {"output": output} if output and not is_plain else {}


def _text_in(message: Json) -> str:
    parts = (part for part in message.get("content") or () if part.get("type") in ("output_text", "text", "refusal"))
    return "".join(text_of(part.get("text") or part.get("refusal")) for part in parts)
