"""A model's streamed answer and tool call, as the chunks of each API."""

import orjson

from tools.benchmarks.model import END, event

USAGE = {"input_tokens": 9, "output_tokens": 9}


def _named(type: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (type.encode(), orjson.dumps({"type": type, **fields}))


class ChatCompletions:
    result_mark = b'"tool_call_id"'  # once in a request for each tool's result

    def answer(self, words: list[str]) -> list[bytes]:
        return [*(event({"content": word}) for word in words), END]

    def call(self, call_id: str, tool: str, pieces: list[str]) -> list[bytes]:
        opening = {"index": 0, "id": call_id, "type": "function", "function": {"name": tool, "arguments": ""}}
        calls = [opening, *({"index": 0, "function": {"arguments": piece}} for piece in pieces)]
        return [*(event({"tool_calls": [call]}) for call in calls), END.replace(b'"stop"', b'"tool_calls"')]


class Messages:
    result_mark = b'"tool_result"'

    def answer(self, words: list[str]) -> list[bytes]:
        return self._block({"type": "text", "text": ""}, [{"type": "text_delta", "text": w} for w in words], "end_turn")

    def call(self, call_id: str, tool: str, pieces: list[str]) -> list[bytes]:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        return self._block({"type": "tool_use", "id": call_id, "name": tool, "input": {}}, deltas, "tool_use")

    def _block(self, block: dict, deltas: list[dict], reason: str) -> list[bytes]:
        start = _named("message_start", message={"model": "stub", "usage": USAGE})
        end = _named("message_delta", delta={"stop_reason": reason}, usage=USAGE) + _named("message_stop")
        return [
            start + _named("content_block_start", index=0, content_block=block),
            *(_named("content_block_delta", index=0, delta=delta) for delta in deltas),
            _named("content_block_stop", index=0) + end,
        ]


class Responses:
    result_mark = b'"function_call_output"'

    def answer(self, words: list[str]) -> list[bytes]:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "".join(words)}]}
        return self._item(item, "output_text", words)

    def call(self, call_id: str, tool: str, pieces: list[str]) -> list[bytes]:
        item = {"type": "function_call", "call_id": call_id, "name": tool, "arguments": "".join(pieces)}
        return self._item(item, "function_call_arguments", pieces)

    def _item(self, item: dict, kind: str, pieces: list[str]) -> list[bytes]:
        response = {"model": "stub", "status": "completed", "output": [item], "usage": USAGE}
        end = _named("response.output_item.done", output_index=0, item=item)
        return [
            _named("response.output_item.added", output_index=0, item={"type": item["type"]}),
            *(
                _named(f"response.{kind}.delta", item_id="1", output_index=0, sequence_number=n, delta=piece)
                for n, piece in enumerate(pieces)
            ),
            end + _named("response.completed", response=response),
        ]


APIS = {"chat/completions": ChatCompletions(), "messages": Messages(), "responses": Responses()}  # by their paths
