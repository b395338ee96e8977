"""The drill's model. It notes each whole reply that it gives, and now and then behaves as real providers have."""

import json
import random
from collections import deque
from typing import Any

from aiohttp import web

from tests.hubs.support import calls
from tests.support.model import CUT, DONE, Model, chunk, says
from tools.drills.config import SMALL_AMOUNT, TALKERS, TIMEOUT
from tools.drills.evidence import Evidence, Job, Phase, Write

FAILURE_CHANCE, ODDITY_CHANCE = 0.1, 0.2
CUT_REASONS = ("length", "content_filter", "aborted", "abort", "repetition")
ERRORS_IN_STREAMS = (
    b'error: {"message": "The worker died."}\n\n',
    b'event: error\ndata: {"message": "The worker died."}\n\n',
    {"object": "error", "message": "The worker died."},
    {"error": {"code": 402, "message": "Insufficient credits"}},
)
RUBBISH = (b"\xff\x00<html>", b"data: {]\n\n", b"data: [7]\n\n", {"choices": 1})
TASKS = [
    {"id": "a", "description": "Look."},
    {"id": "b", "description": "Listen."},
    {"id": "c", "description": "Weigh.", "depends_on": ["a", "b"]},
]


class DrillModel:
    def __init__(self, seed: int, phase: Phase, evidence: Evidence) -> None:
        self._rng, self._phase, self._evidence = random.Random(f"{seed} model"), phase, evidence
        server = Model()
        server.default, self.app = self._complete, server.app
        server.requests = server.headers = deque(maxlen=0)  # a long drill makes too many requests to keep

    def _complete(self, body: dict[str, Any]) -> object:
        messages, rng = body["messages"], self._rng
        asked_at = max(n for n, message in enumerate(messages) if message["role"] == "user")
        question, results = messages[asked_at]["content"], messages[asked_at + 2 :]
        job = self._evidence.job_in(question)
        tools = [] if results else [tool["function"]["name"] for tool in body.get("tools", ())]
        if not self._phase.is_calm and rng.random() < FAILURE_CHANCE * (3 if tools else 1):
            self._evidence.counts["failures of the model"] += 1
            return self._outage() if self._phase.is_released or rng.random() < 0.3 else self._unfinished(job, tools)
        if tools:
            return self._calls(job, tools)
        if "Reply with JSON only" in question:
            return says(json.dumps({"tasks": TASKS}))
        if "vote: <name>" in question:
            return says(rng.choice(TALKERS))
        heard = " ".join(word for result in results for word in result["content"].split())
        # No two replies are the same, so that a step which is run again shows.
        return self._answer(job, f"On {job.tag},\n", f"{heard} I thought {rng.getrandbits(32)}.")

    def _is_odd(self) -> bool:
        is_odd = not self._phase.is_released and self._rng.random() < ODDITY_CHANCE
        self._evidence.counts["odd but whole replies"] += is_odd
        return is_odd

    def _answer(self, job: Job, first: str, rest: str) -> list[object]:
        pause = self._rng.choice([0, 0, 0.02, 0.12])
        meant, reply = first + rest, [first, pause, *says(rest)]
        if self._is_odd():
            meant, reply = self._rng.choice(
                [
                    (meant, ["<thi", "nk>Let me see.</th", pause, "ink>", *reply]),
                    (meant, [chunk(reasoning_content="Let me see."), *reply]),
                    (meant, [first, pause, rest, DONE]),  # with no finish reason
                    (f"{first}🙂{rest}", [_escaped(f"{first}\ud83d"), pause, _escaped("\ude42"), *says(rest)]),
                    (f"{first}\ufffd{rest}", [_escaped(f"{first}\ud83d"), pause, *says(rest)]),
                ]
            )
        job.replies.add(meant)
        return reply

    def _calls(self, job: Job, tools: list[str]) -> list[object]:
        asked = [Write(tool, self._arguments(job, tool)) for tool in tools]
        job.asked += asked
        reply = calls(*asked)
        if not self._is_odd():
            return reply
        whole = reply[0]["choices"][0]["delta"]["tool_calls"]
        if self._rng.random() < 0.5:
            return [chunk(tool_calls=[call | {"id": "shared"} for call in whole]), *reply[1:]]
        return [*(chunk(tool_calls=[piece]) for call in whole for piece in _with_new_ids(call)), *reply[1:]]

    def _arguments(self, job: Job, tool: str) -> dict[str, Any]:
        is_large = not self._phase.is_released and tool != "look" and self._rng.random() < 0.25
        return {"order": job.tag, "amount": SMALL_AMOUNT + is_large, "note": self._rng.getrandbits(32)}

    def _outage(self) -> object:
        too_long = "This model's maximum context length is 8192 tokens."
        return self._rng.choice(
            [
                ["Well", 2 * TIMEOUT],
                ["Half", 0.02, CUT],
                web.Response(status=self._rng.choice([400, 402, 500, 503]), text="no"),
                web.Response(status=429, headers=self._rng.choice([{"Retry-After": "1"}, {"retry-after-ms": "50"}])),
                web.json_response({"error": {"message": too_long}}, status=400),
            ]
        )

    def _unfinished(self, job: Job, tools: list[str]) -> list[object]:
        """A reply that ends in good order, and that is no answer and asks for nothing."""
        rng, tool = self._rng, tools[-1] if tools else "refund"
        cut, arguments = [chunk(finish=rng.choice(CUT_REASONS)), DONE], self._arguments(job, tool)
        begun, call, name_alone = f"On {job.tag}, half", calls((tool, arguments))[0], calls((tool, ""))[0]
        failed = [rng.choice(ERRORS_IN_STREAMS), DONE]
        as_text = says(f"<tool_call>{json.dumps({'name': tool, 'arguments': arguments})}</tool_call>")
        if tools:
            others = [[call, *failed], [name_alone, *cut], [name_alone, DONE], as_text]
            return [call, *cut] if rng.random() < 0.5 else rng.choice(others)
        return rng.choice(
            [
                [begun, *cut],
                [begun, 0.02, *cut],
                [begun, *failed],
                [begun, rng.choice(RUBBISH), DONE],
                [chunk(reasoning_content=begun), *says("")],
                says(f"<think>{begun}</think>"),
                says(""),
                as_text,
            ]
        )


def _escaped(text: str) -> bytes:
    """A chunk that may hold half of an emoji, which orjson refuses to write."""
    return b"data: %b\n\n" % json.dumps(chunk(text)).encode()


def _with_new_ids(call: dict[str, Any]) -> list[dict[str, Any]]:
    """One call in three fragments, each under another id."""
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    pieces = [{"name": name, "arguments": ""}, {"arguments": arguments[:5]}, {"arguments": arguments[5:]}]
    return [call | {"id": f"{call['id']}-{n}", "function": piece} for n, piece in enumerate(pieces)]
