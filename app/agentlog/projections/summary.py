"""What a list shows of a run, as typed values and as JSON. `projections.view` adds the steps.

Text is None once a run is erased. Moments are microseconds since 1970.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from agentlog.errors import Code
from agentlog.log.event import Event, iso
from agentlog.log.events import Json
from agentlog.log.events.runs import (
    Admission,
    Result,
    RunInput,
)
from agentlog.log.origin import Origin
from agentlog.log.runs import RunRow
from agentlog.log.search import RunPage
from agentlog.projections.record import Record


class PlannedTask(NamedTuple):
    """A task of a supervisor's plan. One that was skipped has no step."""

    id: str
    status: str
    agent: str | None


class _State(NamedTuple):
    """What a summary needs beyond the first event. A row of the table `runs` has the same fields."""

    status: str
    code: str | None
    erased: bool
    finished_at: int | None
    tokens: int
    cost: float


@dataclass
class RunSummary:
    """What a list shows of a run. It needs only the run's row and its first event."""

    id: str
    status: str
    code: Code | None
    erased: bool
    owner: str
    app: str | None  # the partner's app, or the one that an admin named
    company: str | None
    agent_id: str | None  # of the agent or team that was called, if one was
    agent: str | None  # its name at the time
    strategy: str
    members: list[str]  # the names of the agents that take part
    is_chat: bool  # it came as a chat completion
    starter: str
    conversation: str
    turn: int
    parent: str | None  # the run that it was forked from
    request_id: str | None
    session_id: str | None
    subject: str | None
    labels: dict[str, str]
    prompt: str | None
    started_at: int
    finished_at: int | None  # when it ended or, while it is paused, when it paused
    tokens: int
    cost: float

    @property
    def is_team(self) -> bool:
        return len(self.members) > 1

    @property
    def ended(self) -> bool:
        return self.status not in ("running", "paused")

    @property
    def duration_ms(self) -> float | None:
        """None while it is running."""
        return None if self.finished_at is None else (self.finished_at - self.started_at) / 1000


@dataclass
class RunOutline(RunSummary):
    """A summary with its steps counted, for lists: a view of each step would cost them a quarter more time."""

    step_names: list[str]
    attempts: int
    failed_attempts: int
    plan: list[PlannedTask]  # of a supervisor, once the run has ended
    notes: list[str]
    detail: str | None  # why there is no answer


def run_summary(accepted: Event[Admission, RunInput], state: RunRow | _State) -> RunSummary:
    admission, origin = accepted.envelope, Origin.of(accepted.envelope)
    given: Any = accepted.content or {}
    setup = given.get("setup") or {}
    return RunSummary(
        id=accepted.stream,
        status=state.status,
        code=Code(state.code) if state.code else None,
        erased=bool(state.erased) or accepted.content is None,
        owner=admission["owner"],
        app=origin.charged_app,
        company=admission.get("company"),
        agent_id=admission.get("agent"),
        agent=(setup.get("display") or {}).get("name"),
        strategy=admission["strategy"],
        members=[agent["name"] for agent in setup.get("agents") or ()],
        is_chat="fingerprint" in admission,
        starter=origin.starter,
        conversation=admission["conversation"],
        turn=admission["turn"],
        parent=admission.get("parent"),
        request_id=given.get("request_id"),
        session_id=given.get("session_id"),
        subject=given.get("subject"),
        labels=given.get("labels", {}),
        prompt=given.get("text"),
        started_at=accepted.at,
        finished_at=state.finished_at,
        tokens=state.tokens,
        cost=state.cost,
    )


def run_outline(record: Record) -> RunOutline:
    """It reads no payload of a step. As in the table `runs`, tokens and cost are 0 until the run has ended."""
    ended, last_stop = record.ended, record.ended or record.paused
    tokens, cost = (ended.envelope["tokens"], ended.envelope["cost"]) if ended else (0, 0)
    state = _State(record.status, record.code, record.erased, last_stop.at if last_stop else None, tokens, cost)
    attempts = [attempt for attempts in record.steps.values() for attempt in attempts]
    result = (ended and ended.content) or Result()
    return RunOutline(
        **vars(run_summary(record.accepted, state)),
        step_names=list(record.steps),
        attempts=len(attempts),
        failed_attempts=sum(attempt.failed is not None for attempt in attempts),
        plan=_plan(result),
        notes=[*(result.get("notes") or ()), *_omission(record), *_code_notes(record)],
        detail=result.get("detail"),
    )


def _plan(result: Result) -> list[PlannedTask]:
    tasks = (task for entry in result.get("rounds") or () for task in entry.get("tasks", ()))
    return [PlannedTask(task["task_id"], task["status"], task["agent"]) for task in tasks]


def _omission(record: Record) -> list[str]:
    omitted = record.ended and record.ended.envelope.get("omitted")
    return [f"the turns up to {omitted} were left out, to fit the model's context"] if omitted else []


def _code_notes(record: Record) -> list[str]:
    """What python agents were seen to do outside their steps."""
    attempts = (each for tries in record.steps.values() for each in tries if each.started.envelope["kind"] == "python")
    outcomes = (attempt.outcome.content for attempt in attempts if attempt.outcome and attempt.outcome.content)
    return list(dict.fromkeys(note for outcome in outcomes for note in outcome.get("data", {}).get("notes", ())))


def summary_json(run: RunSummary) -> Json:
    return {
        "run_id": run.id,
        "status": run.status,
        "code": run.code,
        "owner": run.owner,
        "company": run.company,
        "strategy": run.strategy,
        "agent": run.agent,
        "conversation": run.conversation,
        "turn": run.turn,
        "tokens": run.tokens,
        "cost": run.cost,
        "request_id": run.request_id,
        "subject": run.subject,
        "labels": run.labels,
        "started_at": iso(run.started_at),
        "ms": run.duration_ms,
        "erased": run.erased,
        "prompt": run.prompt,
    }


def match_json(page: RunPage, run_id: str) -> Json:
    return {"match": page.matches[run_id]._asdict()} if run_id in page.matches else {}


def lag_json(page: RunPage) -> Json:
    return {"index_lag_seconds": page.lag_seconds} if page.lag_seconds else {}
