"""One reply as each protocol streams it. Every event is built with the provider's own package, so it has its shape."""

import itertools
from dataclasses import dataclass, field

import orjson
from anthropic.types import RawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

_ids = itertools.count(1)
_CHAT, _RESPONSES, _MESSAGES = map(TypeAdapter, (ChatCompletionChunk, ResponseStreamEvent, RawMessageStreamEvent))


@dataclass
class Says:
    """`calls` are pairs of a name and its arguments. `ending` is `whole`, `cut` or `filtered`."""

    text: str = ""
    calls: list = field(default_factory=list)
    reasoning: str = ""
    ending: str = "whole"
    usage: tuple = (10, 5, 0)  # prompt, completion, and the cached part of the prompt
    ids: list | None = None
    piece: int = 4  # characters in a fragment

    def __post_init__(self):
        self.ids = self.ids or [f"call_{next(_ids)}" for _ in self.calls]
        self.calls = [(name, orjson.dumps(arguments).decode()) for name, arguments in self.calls]
        self.signature = f"signed-{next(_ids)}-" + "s" * 80

    def pieces(self, text):
        return [text[at : at + self.piece] for at in range(0, len(text), self.piece)]


def _built(shape, events):
    return [shape.dump_python(shape.validate_python(event), mode="json", exclude_unset=True) for event in events]


def chat_events(says, signed=False):
    """`signed`: the first call has a signature, as Gemini's do."""
    deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in says.pieces(says.reasoning))]
    deltas += [{"content": piece} for piece in says.pieces(says.text)]
    for n, (name, arguments) in enumerate(says.calls):
        first = {"index": n, "id": says.ids[n], "type": "function", "function": {"name": name, "arguments": ""}}
        first |= {"extra_content": {"google": {"thought_signature": says.signature}}} if signed and not n else {}
        rest = [{"index": n, "function": {"arguments": piece}} for piece in says.pieces(arguments)]
        deltas += [{"tool_calls": [fragment]} for fragment in (first, *rest)]
    reason = {"whole": "tool_calls" if says.calls else "stop", "cut": "length", "filtered": "content_filter"}
    prompt, completion, cached = says.usage
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": reason[says.ending]}]})
    chunks.append({"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}})
    common = {"id": "chat-1", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    return [*_built(_CHAT, (common | chunk for chunk in chunks)), "[DONE]"]


def responses_events(says):
    items, events = [], []

    def add(item, empty, kind, text, **more):
        place = {"output_index": len(items)}
        events.append({"type": "response.output_item.added", "item": item | empty, **place})
        delta = {"type": f"response.{kind}.delta", "item_id": item["id"], **place, **more}
        events.extend(delta | {"delta": piece} for piece in says.pieces(text))
        events.append({"type": "response.output_item.done", "item": item, **place})
        items.append(item)

    if says.reasoning:
        summary = [{"type": "summary_text", "text": says.reasoning}]
        item = {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": summary, "encrypted_content": says.signature}
        add(
            item, {"summary": [], "encrypted_content": "sig"}, "reasoning_summary_text", says.reasoning, summary_index=0
        )
    if says.text:
        item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "status": "completed"}
        item["content"] = [{"type": "output_text", "text": says.text, "annotations": []}]
        add(item, {"content": [], "status": "in_progress"}, "output_text", says.text, content_index=0, logprobs=[])
    for call_id, (name, arguments) in zip(says.ids, says.calls, strict=True):
        item = {"type": "function_call", "id": f"fc_{next(_ids)}", "call_id": call_id, "name": name}
        item |= {"arguments": arguments, "status": "completed"}
        add(item, {"arguments": "", "status": "in_progress"}, "function_call_arguments", arguments)

    prompt, completion, cached = says.usage
    response = {"id": "resp_1", "created_at": 1, "model": "m", "object": "response", "output": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "in_progress"}
    usage = {"input_tokens": prompt, "output_tokens": completion, "total_tokens": prompt + completion}
    usage["input_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    final = response | {"output": items, "usage": usage, "status": "completed"}
    if reason := {"cut": "max_output_tokens", "filtered": "content_filter"}.get(says.ending):
        final |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events = [{"type": "response.created", "response": response}, *events]
    events.append({"type": f"response.{final['status']}", "response": final})
    return _built(_RESPONSES, (event | {"sequence_number": n} for n, event in enumerate(events)))


def messages_events(says):
    blocks = []
    if says.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in says.pieces(says.reasoning)]
        deltas.append({"type": "signature_delta", "signature": says.signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if says.text:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in says.pieces(says.text)])
        )
    for call_id, (name, arguments) in zip(says.ids, says.calls, strict=True):
        pieces = [""] if arguments == "{}" else says.pieces(arguments)
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))

    prompt, completion, cached = says.usage
    usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = {"whole": "tool_use" if says.calls else "end_turn", "cut": "max_tokens", "filtered": "refusal"}
    ending = {"delta": {"stop_reason": reason[says.ending]}, "usage": {"output_tokens": completion}}
    return _built(_MESSAGES, [*events, {"type": "message_delta", **ending}, {"type": "message_stop"}])


EVENTS = {"chat_completions": chat_events, "responses": responses_events, "messages": messages_events}


def wire(events):
    def frame(event):
        if isinstance(event, str):
            return b"data: %b\n\n" % event.encode()
        name = b"event: %b\n" % event["type"].encode() if "type" in event else b""
        return b"%bdata: %b\n\n" % (name, orjson.dumps(event))

    return b"".join(map(frame, events))
