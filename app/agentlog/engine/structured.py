"""Holding an agent to its `output_schema`.

Whether an answer fits is decided when it arrives, and is recorded with it, so a replay needs no validator.
"""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from agentlog.catalog.agents import AnyAgent
from agentlog.engine.run import Run
from agentlog.engine.steps import Act, Outcome
from agentlog.engine.tool_loop import Answer, Transcript
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.log.events import Json
from agentlog.log.references import joined
from agentlog.messages import NO_JSON, Message, json_in
from agentlog.outbound.calls import Listener, Reply

CORRECTIONS = 2  # part of the rule `tools`, since each is a step

TakeTurn = Callable[[str, Transcript | None], Awaitable[Answer]]


def problems(schema: Json, text: str) -> str | None:
    """Why the answer does not fit, in words for the model."""
    value = json_in(text)
    return "it is not one JSON value" if value is NO_JSON else ArgumentChecker().problems(schema, value)


def with_verdict(act: Act, schema: Json) -> Act:
    """The act, with `fits` or `unfit` in the data of each reply that is an answer."""

    async def checked(body: Json, listener: Listener) -> Reply:
        reply = await act(body, listener)
        if Message.of_reply(reply.text, reply.data).calls:
            return reply
        why = problems(schema, reply.text)
        return replace(reply, data=(reply.data or {}) | ({"unfit": why} if why else {"fits": True}))

    return checked


class Correcting:
    """Takes the turns of one question, and puts a wrong answer back to the model that gave it."""

    def __init__(self, run: Run, holder: AnyAgent, take_turn: TakeTurn) -> None:
        self._run, self._take_turn = run, take_turn
        self._models = {model.id for model in holder.models}  # any other agent may act, so it is asked once
        self._corrections = 0

    async def __call__(self, name: str, transcript: Transcript | None) -> Answer:
        answer, ms = await self._take_turn(name, transcript), 0.0
        transcript = transcript or Transcript([])
        while why := (answer.outcome.data or {}).get("unfit"):
            outcome, ms = answer.outcome, ms + answer.outcome.ms
            if self._corrections == CORRECTIONS or answer.agent not in self._models:
                return replace(answer, outcome=Outcome(error=f"the answer does not fit output_schema: {why}", ms=ms))
            self._corrections += 1
            self._run.remarks.add(f"the answer in {answer.step} did not fit output_schema, and was put back")
            correction = joined(self._run.render("unfit_answer", problems=[why]))
            transcript.turns += [
                Message.of_reply(outcome.text, outcome.data, answer.agent),
                Message("user", (correction,)),
            ]
            transcript.last_step = answer.step
            answer = await self._take_turn(f"{name}/again/{self._corrections}", transcript)
        return replace(answer, outcome=replace(answer.outcome, ms=ms + answer.outcome.ms))
