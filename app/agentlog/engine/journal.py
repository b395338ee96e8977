"""The journal: everything that is not deterministic passes through it.

Strategy code is the same whether a run is live, recovered, replayed or forked. A step whose outcome is on the
record gets that outcome, if it asks the same thing; what happens to any other step is all that differs.
"""

from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, TypeVar

from agentlog import limits
from agentlog.engine.steps import Outcome, Paused, Step, Stopped
from agentlog.errors import Code
from agentlog.log.event import DAY
from agentlog.log.events.runs import Usage, Wait
from agentlog.log.references import Packer
from agentlog.outbound.calls import CallFailed, NullListener
from agentlog.projections.quotations import Quotations
from agentlog.projections.record import Attempt, Record

T = TypeVar("T")


class Journal(ABC):
    acts = True  # it takes the steps that are not on the record
    awaits_next_server = False  # this one is stopping, and has held back a write
    is_offline = False  # nothing at all may leave the process
    refusal: str | None = None  # what was kept from leaving
    quotations: Quotations | None = None  # once users' code has read its history

    def __init__(self, record: Record) -> None:
        self.record = record
        self.packer = Packer(record.accepted.payload.get("setup", {}))  # a damaged run must still be able to end
        for seq, event in record.texts.items():
            self.packer.add(seq, event.payload)

    async def step(self, step: Step) -> Outcome:
        """The step's outcome. Raises `Halt` if the run cannot go on."""
        return self.recorded(step) or await self.unrecorded(step)

    async def reserve(self, chars: int) -> None:  # noqa: B027
        """Wait until the node has room for a message of this size. Only a live run is counted."""

    def release(self, chars: int) -> None:  # noqa: B027
        """The message has been answered."""

    def recorded(self, step: Step) -> Outcome | None:
        """The step's outcome, if the record has it. Raises `Halt` if the run went no further."""
        attempts = self.record.steps.get(step.name)
        if not attempts or (step.nests and attempts[-1].reason == "waiting"):
            return None  # only the steps inside one that was waiting know if it still is
        return self.outcome_of(attempts[-1]) if self.matches(step, attempts[-1]) else None

    @property
    def precedent(self) -> Record:
        """The record whose outcomes it can give."""
        return self.record

    async def until_stopped(self, work: Coroutine[Any, Any, T], seconds: float | None = None, grace: float = 0) -> T:
        """Await the work. In a live run, raises `TimeoutError` when the time is up or the run is stopped."""
        return await work

    def abandon(self, step: Step) -> None:  # noqa: B027
        """The step's caller has cancelled it, and so the steps inside it."""

    def pass_over(self, step: Step) -> None:  # noqa: B027
        """The step was abandoned, so neither it nor the steps inside it will be taken in this replay."""

    def names_within(self, step: Step) -> list[str]:
        """The step's name and those of the steps that it nests, as far as they are on the record."""
        if step.name not in self.record.steps:
            return []
        return [step.name, *self.record.names_under(step.name)] if step.nests else [step.name]

    async def admit(self, step: Step) -> None:
        """Before users' code calls a model inside a step of its own. Raises `Stopped` if the run may not."""
        raise Stopped

    def charge(self, step: Step, usage: Usage | None, began: float) -> None:  # noqa: B027
        """After that call. Without `usage`, no model answered."""

    def would_take(self, step: Step) -> bool:
        """Whether a step that is not on the record would really be taken."""
        return self.acts

    def matches(self, step: Step, attempt: Attempt) -> bool:
        return step.is_asked_by(attempt)

    @abstractmethod
    async def unrecorded(self, step: Step) -> Outcome:
        """Deal with a step that has no outcome on the record, or has one for a different request."""

    @abstractmethod
    def stop(self, code: Code, detail: str) -> None:
        """Give the verdict that ends the run. No step starts after it."""

    def stop_if_in_doubt(self) -> None:
        """Before a run ends: whatever kept a lost write from being sent again must not hide it."""
        for name in self.record.steps:
            if self.record.is_in_doubt(name):
                self.stop(Code.OUTCOME_UNKNOWN, f"step {name} may have taken effect: its answer was lost")

    def outcome_of(self, attempt: Attempt) -> Outcome | None:
        """What an attempt means to its strategy, or None if the step is to be tried again."""
        if finished := attempt.finished:
            return Outcome(finished.payload["text"], finished.payload.get("data"), None, finished.envelope["ms"])
        if attempt.requested:
            return _decision_on(attempt, attempt.requested.envelope["until"])
        if not (failed := attempt.failed):
            return None
        facts, reason = failed.envelope, failed.envelope["reason"]
        if reason in ("error", "timeout"):
            return Outcome(error=failed.payload["detail"], ms=facts["ms"], too_long="too_long" in facts)
        if reason == "incomplete":
            return Outcome(error=failed.payload["detail"], ms=facts["ms"], cut=facts["step"])
        if reason in ("stopped", "unknown"):
            raise Stopped
        if failed.seq > self.record.resumed_at:
            if reason == "unauthorized":
                raise Paused(Wait(wait="authorization", until=failed.at + limits.PAUSE_DAYS * DAY, hub=facts["hub"]))
            if reason == "waiting":
                raise Paused(facts["wait"])
        return None


def _decision_on(attempt: Attempt, until: int) -> Outcome:
    if not attempt.decided or attempt.decided.envelope["decision"] == "withdrawn":
        raise Paused(Wait(wait="approval", until=until))
    facts, reason = attempt.decided.envelope, attempt.decided.payload["reason"]
    error = None if facts["decision"] == "approved" else reason or facts["decision"]
    return Outcome(reason, {"decision": facts["decision"], "actor": facts.get("actor")}, error)


class ReplayJournal(Journal):
    """A step that the record cannot answer ends its branch. The others go on, so that timing decides nothing."""

    acts = False

    def __init__(self, record: Record, *, is_offline: bool = False) -> None:
        super().__init__(record)
        self.is_offline = is_offline
        self.matched: set[str] = set()  # recorded steps that were asked for again, with the same request
        self.unanswered: dict[str, Step] = {}

    async def step(self, step: Step) -> Outcome:
        attempts = self.record.steps.get(step.name)
        if not (step.nests and attempts and self.matches(step, attempts[-1])):
            return await super().step(step)
        try:
            reply = await step.act(step.asks, NullListener())
        except CallFailed as error:
            replayed = Outcome(error=str(error))
        else:
            replayed = Outcome(reply.text, reply.data)
        recorded = await super().step(step)
        # A failure's words may differ and it is still the same failure, since a traceback names files and lines.
        is_same = (recorded.text, recorded.error is None) == (replayed.text, replayed.error is None)
        return recorded if is_same else replayed

    def pass_over(self, step: Step) -> None:
        self.matched.update(self.names_within(step))
        if step.nests:
            # A skill's tools are loaded once for the whole run, under a name of their own, by whoever needs them first.
            steps = self.record.steps
            began = steps[step.name][0].started.seq
            self.matched.update(n for n in steps if n.startswith("tools/") and steps[n][0].started.seq > began)

    def matches(self, step: Step, attempt: Attempt) -> bool:
        if same := super().matches(step, attempt):
            self.matched.add(step.name)
        return same

    async def unrecorded(self, step: Step) -> Outcome:
        self.unanswered[step.name] = step
        raise Stopped

    def stop(self, code: Code, detail: str) -> None:
        """The verdict on the record holds. Without one, the result will be found to differ."""
