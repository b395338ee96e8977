"""The journal: everything that is not deterministic passes through it.

Strategy code is the same whether a run is live, recovered, replayed or forked. A step whose outcome is on the
record gets that outcome, if it asks the same thing; what happens to any other step is all that differs.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from agentlog.engine.steps import Outcome, Paused, Step, Stopped
from agentlog.errors import Code
from agentlog.log.events.runs import Parts
from agentlog.projections.record import Attempt, Record
from agentlog.projections.requests import request_digest

SHORT_TEXT = 24  # a reference would save nothing


class Journal(ABC):
    def __init__(self, record: Record) -> None:
        self.record = record
        self._known: dict[str, int] = {}  # texts on the record, and the `seq` of each
        for seq, event in record.texts.items():
            self._known.setdefault(event.payload["text"], seq)

    async def step(self, step: Step) -> Outcome:
        """The step's outcome. Raises `Halt` if the run cannot go on."""
        digest = request_digest(step.sent)
        if attempts := self.record.steps.get(step.name):
            last = attempts[-1]
            if last.started.payload["digest"] == digest and (outcome := self.outcome_of(last)):
                return outcome
        return await self.unrecorded(step, digest)

    @abstractmethod
    async def unrecorded(self, step: Step, digest: str) -> Outcome:
        """Deal with a step that has no outcome on the record, or has one for a different request."""

    @abstractmethod
    def stop(self, code: Code, detail: str) -> None:
        """Give the verdict that ends the run. No step starts after it."""

    def outcome_of(self, attempt: Attempt) -> Outcome | None:
        """What an attempt means to its strategy, or None if the step is to be tried again."""
        if finished := attempt.finished:
            return Outcome(finished.payload["text"], finished.payload.get("data"), None, finished.envelope["ms"])
        if not (failed := attempt.failed):
            return None
        reason = failed.envelope["reason"]
        if reason in ("error", "timeout"):
            return Outcome(error=failed.payload["detail"], ms=failed.envelope["ms"])
        if reason in ("stopped", "unknown"):
            raise Stopped
        if reason == "unauthorized" and failed.seq > self.record.resumed_at:
            raise Paused(failed.envelope["hub"])
        return None

    def parts(self, texts: Iterable[str]) -> Parts:
        """The texts, with a reference in place of each that is on the record already."""
        return [self._known.get(text, text) if len(text) > SHORT_TEXT else text for text in texts]

    def pack(self, value: Any) -> Any:
        """The inverse of `Record.expand`."""
        if isinstance(value, str):
            return {"$text": [self._known[value]]} if len(value) > SHORT_TEXT and value in self._known else value
        if isinstance(value, dict):
            return {key: self.pack(item) for key, item in value.items()}
        return [self.pack(item) for item in value] if isinstance(value, list) else value
