"""The typed view of a run and of its steps. Commands, the console and the APIs all show runs through it.

Text is None once a run is erased, and wherever its payload was not read. Moments are microseconds since 1970.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from agentlog.log.event import AnyEvent, iso, now, to_the_second
from agentlog.log.events.decisions import APPROVAL_DECIDED, OUTCOME_REVIEWED
from agentlog.log.events.runs import (
    METERED,
    STEP_STARTED,
    STEP_STREAMED,
    Reason,
    Turn,
    Wait,
)
from agentlog.messages import Message
from agentlog.projections.decisions import in_words
from agentlog.projections.record import Attempt, Record
from agentlog.projections.summary import RunOutline, run_outline
from agentlog.projections.turns import copied_turns

_STATUS_BY_SOURCE = {"parent": "reused", "given": "given"}
_ERRORS = ("error", "timeout", "incomplete", "unknown")  # the other reasons end an attempt that was not at fault
_NO_REPLIES = ("tool", "tools", "approval", "sleep", "group", "function", "request", "model", "clock", METERED)


@dataclass(slots=True)
class StepView:
    """One attempt at a step."""

    name: str
    attempt: int
    seq: int  # of its `step.started`
    kind: str
    agent: str | None  # by name
    tool: str | None
    writes: bool
    status: str  # running, ok, cached, reused, given, the reason for its failure, or an approval's state
    failure: Reason | None
    started_at: int
    offset_ms: float  # from the start of the run
    elapsed_ms: float  # so far, if it is running; 0 if a fork did not take it
    recorded_ms: float | None  # what its outcome says, once it has one
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int  # of the prompt, which the provider read from its cache
    estimated: bool  # the provider reported no token counts
    cost: float
    text: str | None  # if it failed, as much as it had said
    is_error: bool  # also if it finished, with a result that reports an error
    calls: list[str]  # the tools that its reply asks for
    error: str | None

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    @property
    def taken(self) -> bool:
        """False in a fork that had the outcome from its parent or from the operator."""
        return self.status not in _STATUS_BY_SOURCE.values()


class Mark(NamedTuple):
    """A stop, pause, resumption, recovery, decision or review."""

    type: str
    seq: int
    offset_ms: float
    detail: str | None

    @property
    def label(self) -> str:
        return self.type.partition(".")[2].capitalize()


@dataclass
class RunView(RunOutline):
    """A whole run. Its tokens and cost are summed from its steps, so they grow while it runs."""

    elapsed_ms: float  # so far, if it is running
    last_seq: int
    steps: list[StepView]  # in the order in which they began
    marks: list[Mark]
    answer: str | None
    partial_answer: str | None  # the text so far, if the answer was cut short
    wait: Wait | None  # while it is paused
    given_turns: list[Turn]  # the history that came with its request, or that a fork copied
    remembers_from: int | None  # the oldest turn that one of its models was sent

    @property
    def replies(self) -> list[StepView]:
        """What a team's members said, and where they failed. For a python agent, the agents that it asked."""
        others = [step for step in self._questions if self.is_team or step.agent not in self.members]
        return [step for step in others if step.text or step.is_error]

    @property
    def unfinished_text(self) -> str | None:
        """What stands in place of an answer: the reply that was cut short, stopped or refused, as far as it came."""
        own = [] if self.is_team else [step for step in self._questions if step.agent in self.members]
        return self.partial_answer or (own[-1].text if own and own[-1].failure else None)

    @property
    def _questions(self) -> list[StepView]:
        return [step for step in self.latest_attempts if step.agent and step.kind not in _NO_REPLIES]

    @property
    def awaits_approval(self) -> bool:
        return any(step.kind == "approval" and step.status == "waiting" for step in self.steps)

    @property
    def latest_attempts(self) -> list[StepView]:
        """One for each step, in the order in which the steps first began."""
        return list({step.name: step for step in self.steps}.values())


def streamed_texts(events: Iterable[AnyEvent]) -> dict[int, str]:
    """What each attempt had streamed, by the `seq` of its start. A `Record` does not keep this."""
    started, fragments = {}, defaultdict(list)
    for event in events:
        if event.type == STEP_STARTED.name:
            started[event.envelope["step"]] = event.seq
        elif event.type == STEP_STREAMED.name and event.content:
            fragments[started[event.envelope["step"]]].append(event.content["text"])
    return {seq: "".join(texts) for seq, texts in fragments.items()}


def run_view(record: Record, at: int | None = None, streamed: Mapping[int, str] | None = None) -> RunView:
    """A run that is still going is timed up to `at`, which is now unless it is given. See `streamed_texts`."""
    outline = run_outline(record)
    start, end = outline.started_at, outline.finished_at or max(at or now(), record.last.at)
    steps = [_step_view(attempt, start, end) for attempts in record.steps.values() for attempt in attempts]
    steps.sort(key=lambda step: step.seq)
    for step in steps:
        if streamed and step.failure and not step.text:
            step.text = streamed.get(step.seq)
    outline.tokens, outline.cost = sum(step.tokens for step in steps), sum(step.cost for step in steps)
    return RunView(
        **vars(outline),
        elapsed_ms=(end - start) / 1000,
        last_seq=record.last.seq,
        steps=steps,
        marks=[_mark(event, start) for event in record.marks],
        answer=record.answer if record.ended and record.ended.content else None,
        partial_answer=record.partial_answer if record.ended and record.ended.content else None,
        wait=record.paused.envelope if record.paused else None,
        given_turns=[turn for turn in copied_turns(record.accepted.content).values() if turn],
        remembers_from=_oldest_remembered(record),
    )


def _oldest_remembered(record: Record) -> int | None:
    requests = (attempt.started.content for attempts in record.steps.values() for attempt in attempts)
    memories = (request["memory"] for request in requests if request and "memory" in request)
    return min((first for memory in memories for first, _ in memory["turns"]), default=None)


def _step_view(attempt: Attempt, start: int, end: int) -> StepView:
    started, intent, outcome = attempt.started, attempt.started.envelope, attempt.outcome
    facts: Any = outcome.envelope if outcome else {}
    reply: Any = (outcome and outcome.content) or {}
    usage = facts.get("usage") or {}
    if decided := attempt.decided:  # an approval has a decision in place of an outcome
        facts = {"ms": (decided.at - started.at) / 1000}
        reply = {"text": decided.content and decided.content["reason"]}
    return StepView(
        name=intent["step"],
        attempt=intent["attempt"],
        seq=started.seq,
        kind=intent["kind"],
        agent=intent.get("agent"),
        tool=attempt.started.content.get("tool") if attempt.started.content else None,
        writes=intent.get("writes", False),
        status=_step_status(attempt),
        failure=facts.get("reason"),
        started_at=attempt.began_at,
        offset_ms=(attempt.began_at - start) / 1000,
        elapsed_ms=0 if "source" in intent else facts.get("ms", (end - started.at) / 1000),
        recorded_ms=facts.get("ms"),
        prompt_tokens=usage.get("prompt_tokens", 0),
        completion_tokens=usage.get("completion_tokens", 0),
        cached_tokens=usage.get("cached_tokens", 0),
        estimated=usage.get("estimated", False),
        cost=usage.get("cost", 0),
        text=reply.get("text"),
        is_error=attempt.reason in _ERRORS or _reports_an_error(attempt),
        calls=_called_tools(attempt),
        error=reply.get("detail"),
    )


def _step_status(attempt: Attempt) -> str:
    if source := attempt.started.envelope.get("source"):
        return _STATUS_BY_SOURCE[source]
    if attempt.requested:
        return attempt.decided.envelope["decision"] if attempt.decided else "waiting"
    if attempt.finished:
        return "cached" if attempt.finished.envelope.get("cached") else "ok"
    return attempt.failed.envelope["reason"] if attempt.failed else "running"


def _reports_an_error(attempt: Attempt) -> bool:
    """A tool's result with `isError`, or the response to a python agent's request with a status that is one."""
    reply = attempt.finished and attempt.finished.content
    data = reply.get("data", {}) if reply else {}
    is_http = attempt.started.envelope["kind"] in ("request", "model")
    return bool(data.get("status", 0) >= 400 if is_http else data.get("isError"))


def _called_tools(attempt: Attempt) -> list[str]:
    reply = attempt.finished and attempt.finished.content
    return [call.name for call in Message.of_reply("", reply.get("data")).calls] if reply else []


def _mark(event: AnyEvent, start: int) -> Mark:
    detail = (event.content or {}).get("detail") or event.envelope.get("code") or event.envelope.get("hub")
    if event.type in (APPROVAL_DECIDED.name, OUTCOME_REVIEWED.name):
        detail = ": ".join(filter(None, (in_words(event), event.content and event.content["reason"])))
    elif event.envelope.get("wait") == "approval":
        detail = "waiting for approval"
    elif event.envelope.get("wait") == "sleep":
        detail = f"sleeping until {to_the_second(iso(event.envelope['until']))} UTC"
    return Mark(event.type, event.seq, (event.at - start) / 1000, detail)
