"""A run's events, folded. The journal, results and traces all read a run through this."""

from collections.abc import Iterable
from hashlib import sha256
from itertools import takewhile
from typing import Any, Literal

from msgspec import Struct

from agentlog.errors import Code
from agentlog.log.event import AnyEvent, Event
from agentlog.log.events import Detail, Json, Nothing
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.events.decisions import (
    APPROVAL_DECIDED,
    APPROVAL_REQUESTED,
    OUTCOME_REVIEWED,
    ApprovalTerms,
    Decision,
    Grounds,
    Review,
)
from agentlog.log.events.runs import (
    METERED,
    RUN_ENDED,
    RUN_PAUSED,
    RUN_RECOVERED,
    RUN_RESUMED,
    RUN_STOPPED,
    STEP_FAILED,
    STEP_FINISHED,
    STEP_STARTED,
    STEP_STREAMED,
    Admission,
    Cause,
    Ending,
    Failure,
    Intent,
    Parts,
    Reason,
    Request,
    Result,
    RunInput,
    Success,
    Text,
    Verdict,
    Wait,
)
from agentlog.log.origin import Origin
from agentlog.log.references import expand
from agentlog.log.upcasting import UnknownEvent

SideEffects = Literal["none", "possible", "made"]


class Attempt(Struct):
    """One try at a step. With neither outcome it is under way, or was when its server died."""

    started: Event[Intent, Request]
    finished: Event[Success, Text] | None = None
    failed: Event[Failure, Cause] | None = None
    requested: Event[ApprovalTerms, Nothing] | None = None  # it waits for a person, and only a decision ends it
    decided: Event[Decision, Grounds] | None = None

    @property
    def outcome(self) -> Event[Success, Text] | Event[Failure, Cause] | None:
        return self.finished or self.failed

    @property
    def began_at(self) -> int:
        """A metered call is recorded only once it is over."""
        if self.finished and self.started.envelope["kind"] == METERED:
            return self.started.at - round(self.finished.envelope["ms"] * 1000)
        return self.started.at

    @property
    def sent_a_write(self) -> bool:
        """Or may have. Only a demand for authorization, or a failure that allowed a retry, shows that nothing ran."""
        return "writes" in self.started.envelope and self.reason not in ("unauthorized", "retry")

    @property
    def reason(self) -> Reason | None:
        """Why it failed, if it did."""
        return self.failed.envelope["reason"] if self.failed else None

    @property
    def side_effects(self) -> SideEffects:
        """A write that ran and reported a failure may have done part of its work."""
        intent = self.started.envelope
        if not self.sent_a_write or "source" in intent:
            return "none"
        if self.finished:
            reply = self.finished.content
            return "possible" if reply and reply.get("data", {}).get("isError") else "made"
        if self.reason == "error":  # a hub's tool did not run then; an endpoint or a program makes no such promise
            return "none" if intent["kind"] == "tool" else "possible"
        return "none" if self.reason == "stopped" else "possible"


class _Payloads(Struct):
    """Those that have a text, by `seq`. It is a view, since a copy for each of a run's steps would be quadratic."""

    record: "Record"

    def __getitem__(self, seq: int) -> Json:
        payload: Json = self.record.texts[seq].payload
        return payload


def reaches_the_caller(halt: AnyEvent) -> bool:
    """Whether a run's pause or end is its caller's result. Any other pause ends by itself, and the caller waits."""
    return halt.type == RUN_ENDED.name or bool(halt.envelope["wait"] == "authorization")


class Record:
    """Streamed fragments are passed over, so a record stays small however long its models talked."""

    __slots__ = (
        "_clock_from", "_worked", "accepted", "approvals", "ended", "erased", "last", "marks", "origin", "paused",
        "recoveries", "resumed_at", "starts", "steps", "stopped", "texts",
    )  # fmt: skip

    def __init__(self, accepted: Event[Admission, RunInput]) -> None:
        self.accepted = accepted
        self.origin = Origin.of(accepted.envelope)
        self.last: AnyEvent = accepted
        self.steps: dict[str, list[Attempt]] = {}  # by name, in the order in which they began
        self.starts: dict[int, AnyEvent] = {}  # each attempt's first event, by `seq`
        self.texts: dict[int, AnyEvent] = {1: accepted}  # the events that `Parts` can refer to
        self.stopped: Event[Verdict, Detail] | None = None
        self.paused: Event[Wait, Nothing] | None = None
        self.ended: Event[Ending, Result] | None = None
        self.marks: tuple[AnyEvent, ...] = ()  # each stop, pause, resumption, recovery, decision and review
        self.approvals: tuple[Attempt, ...] = ()  # the attempts that asked a person
        self.resumed_at = 0  # the `seq` at which it last went on after a pause
        self.recoveries = 0  # since a step last finished
        self.erased = False
        self._clock_from: int | None = None
        self._worked = 0

    @classmethod
    def of(cls, events: Iterable[AnyEvent]) -> "Record":
        rest = iter(events)
        record = cls(next(rest))
        for event in rest:
            record.add(event)
        return record

    def add(self, event: AnyEvent) -> None:
        kind = event.type  # compared by name, since every event of every run passes here
        if kind == STEP_STARTED.name:
            self.steps.setdefault(event.envelope["step"], []).append(Attempt(event))
            self.starts[event.seq] = event
            self._clock_from = self._clock_from or event.at
        elif kind == STEP_FINISHED.name:
            attempt = self.steps[event.envelope["step"]][-1]
            attempt.finished = self.texts[event.seq] = event
            if self.recoveries and attempt.started.envelope["kind"] != METERED:  # which is no progress
                self.recoveries = 0
        elif kind == RUN_ENDED.name:
            self.ended, self.paused = event, None
        elif kind == STEP_FAILED.name:
            self.steps[event.envelope["step"]][-1].failed = event
        elif kind == STREAM_ERASED.name:
            self.erased = True
        elif kind != STEP_STREAMED.name:
            self._mark(event)
        self.last = event

    def _mark(self, event: AnyEvent) -> None:
        kind = event.type
        if kind == APPROVAL_REQUESTED.name:
            attempt = self.steps[event.envelope["step"]][-1]
            attempt.requested, self.approvals = event, (*self.approvals, attempt)
            return
        self.marks += (event,)
        if kind == RUN_STOPPED.name:
            self.stopped = event
            if self.paused:  # a verdict ends the pause, so that a retry gets the verdict
                self.paused, self.resumed_at = None, event.seq
        elif kind == RUN_PAUSED.name:
            self.paused, self._worked, self._clock_from = event, self.worked, None
        elif kind == RUN_RESUMED.name:
            self.paused, self.resumed_at = None, event.seq
        elif kind == RUN_RECOVERED.name:
            self._worked, self._clock_from = self.worked, None
            self.recoveries += 1
        elif kind == APPROVAL_DECIDED.name and (approval := self.approval(event.envelope["request"])):
            approval.decided = event
        elif kind != OUTCOME_REVIEWED.name:
            raise UnknownEvent(event.stream, event.seq, f"of the type {kind[:40]!r}")

    def names_under(self, step: str) -> list[str]:
        """The steps inside it, in the order in which they began. None began before it, so the search ends there."""
        later = takewhile(lambda name: name != step, reversed(self.steps))
        return [name for name in later if name.startswith(f"{step}/")][::-1]

    def metered_calls(self) -> dict[str, list[Attempt]]:
        """By step, the calls to models that its own code made."""
        calls: dict[str, list[Attempt]] = {}
        for name, (*_, last) in self.steps.items():
            if last.started.envelope["kind"] == METERED:
                calls.setdefault(name.rpartition("/model/")[0], []).append(last)
        return calls

    def approval(self, request: int) -> Attempt | None:
        return next((attempt for attempt in self.approvals if attempt.started.seq == request), None)

    @property
    def open_approvals(self) -> list[Event[ApprovalTerms, Nothing]]:
        return [attempt.requested for attempt in self.approvals if attempt.requested and not attempt.decided]

    @property
    def doubts(self) -> dict[int, Attempt | None]:
        """What a person may review, by `seq`: each write whose outcome is unknown, or else the verdict itself."""
        if not (self.stopped and self.code == Code.OUTCOME_UNKNOWN):
            return {}
        attempts = (attempt for attempts in self.steps.values() for attempt in attempts)
        unknown = [attempt for attempt in attempts if attempt.failed and attempt.failed.envelope["reason"] == "unknown"]
        return {attempt.started.seq: attempt for attempt in unknown} or {self.stopped.seq: None}

    @property
    def reviews(self) -> dict[int, Event[Review, Grounds]]:
        return {mark.envelope["doubt"]: mark for mark in self.marks if OUTCOME_REVIEWED.matches(mark)}

    @property
    def is_woken(self) -> bool:
        """It is paused, and a decision has come that it has not acted on yet."""
        return self.paused is not None and APPROVAL_DECIDED.matches(self.last)

    @property
    def id(self) -> str:
        return self.accepted.stream

    @property
    def callees(self) -> list[str]:
        """The ids of what its app must be offered: the agent or team that was called, or else each of its agents."""
        if called := self.accepted.envelope.get("agent"):
            return [called]
        return [agent["id"] for agent in self.accepted.payload["setup"]["agents"]] if self.origin.charged_app else []

    @property
    def status(self) -> str:
        return self.ended.envelope["status"] if self.ended else "paused" if self.paused else "running"

    @property
    def setups(self) -> list[Json]:
        """Its own, and that of each agent or team that its python agents use. Raises `Erased`."""
        setup = self.accepted.payload["setup"]
        return [setup, *setup.get("uses", {}).values()]

    @property
    def needs_caller(self) -> bool:
        """It is paused until its caller repeats the call."""
        return self.paused is not None and reaches_the_caller(self.paused)

    @property
    def code(self) -> Code | None:
        code = self.ended and self.ended.envelope.get("code")
        return Code(code) if code else None

    @property
    def side_effects(self) -> SideEffects:
        """Whether the run changed something elsewhere, which running it again would repeat."""
        found = {attempt.side_effects for attempts in self.steps.values() for attempt in attempts}
        return "made" if "made" in found else "possible" if "possible" in found else "none"

    @property
    def worked(self) -> int:
        """Microseconds at work up to the last event. Time spent queued, paused or down does not count."""
        return self._worked + (max(0, self.last.at - self._clock_from) if self._clock_from else 0)

    def is_in_doubt(self, step: str) -> bool:
        """Whether the answer to the step's write was lost, and no later attempt has brought it."""
        attempts = self.steps.get(step)
        return bool(attempts and not attempts[-1].finished and any(a.reason == "lost" for a in attempts))

    @property
    def ids_for_code(self) -> Json:
        """What users' code is shown. A case of `eval` has the recorded run's, so that calls which hold one match."""
        given, conversation = self.accepted.payload, self.accepted.envelope["conversation"]
        return given.get("original") or {
            "run": self.id,
            "conversation": conversation,
            "request": given.get("request_id"),
        }

    def idempotency_key(self, step: str) -> str:
        """The same on every attempt. Runs in flight during an upgrade rely on this formula, so it must not change."""
        return sha256(f"{self.id}/{step}".encode()).hexdigest()[:32]

    @property
    def reply_chars(self) -> int:
        return sum([len(event.content["text"]) for seq, event in self.texts.items() if seq > 1 and event.content])

    # These raise `Erased` once the run is.

    def text(self, parts: Parts) -> str:
        return "".join([part if isinstance(part, str) else self.texts[part].payload["text"] for part in parts])

    def payloads(self) -> "_Payloads":
        return _Payloads(self)

    def expand(self, value: Any) -> Any:
        """The value, with the text itself in place of each `{"$text": parts}`."""
        return expand(value, {"events": self.payloads()})

    @property
    def answer(self) -> str | None:
        parts = self.ended.payload.get("answer") if self.ended else None
        return None if parts is None else self.text(parts)

    @property
    def partial_answer(self) -> str | None:
        """The text so far of an answer that was cut short."""
        step = self.ended.payload.get("cut") if self.ended else None
        failed = self.steps[step][-1].failed if step else None
        return failed.payload.get("text", "") if failed else None

    @property
    def rounds(self) -> list[Json]:
        return list(self.expand(self.ended.payload.get("rounds", []))) if self.ended else []
