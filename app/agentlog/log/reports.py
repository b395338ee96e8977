"""Reports: the derived tables that admission does not need, and that the follower keeps after the commit.

To add one, give it a table in both schemas and in a migration, and list it in `REPORTS`. The follower then fills it
from the start of the log.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import call, itemgetter
from typing import Any

import orjson

from agentlog.log.event import DAY, HOUR, Row
from agentlog.log.origin import FORK_OWNER, Origin
from agentlog.log.upcasting import upcast

Values = Sequence[Any]


@dataclass(frozen=True)
class Report:
    """A fold from events to rows. Rows with the same key, which is their leading columns, merge into one."""

    table: str
    key: tuple[str, ...]
    measures: dict[str, Callable[[Iterable[Any]], Any]]  # the other columns, each with how it merges: `sum` or `max`
    reads: tuple[str, ...]  # the columns, of numbers or text, that the fold is given
    source: str  # their FROM and WHERE clauses, in which `event` is the event that is followed
    fold: Callable[[Iterable[Values]], Iterable[Values]]  # pure, and is given the events in order, a page at a time
    numbered: bool = False  # the first column is `number`, which the fold leaves out: it counts the rows from 1

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.key, *self.measures

    @cached_property
    def on_conflict(self) -> str:
        """The clause that merges an inserted row into a stored one, as `merged` does."""
        forms = {
            sum: "{0}.{1} + excluded.{1}",
            max: "CASE WHEN {0}.{1} > excluded.{1} THEN {0}.{1} ELSE excluded.{1} END",
        }
        updates = [f"{name} = {forms[merge].format(self.table, name)}" for name, merge in self.measures.items()]
        return f"ON CONFLICT ({', '.join(self.key)}) DO UPDATE SET {', '.join(updates)}" if updates else ""

    def merged(self, rows: Iterable[Values]) -> list[Values]:
        width, groups = len(self.key), defaultdict(list)
        for row in rows:
            groups[tuple(row[:width])].append(row)
        merges = self.measures.values()
        return [
            (*key, *map(call, merges, islice(zip(*group, strict=True), width, None))) for key, group in groups.items()
        ]


EVENTS_OF_RUNS = """events AS event
    JOIN runs ON runs.position = (SELECT position FROM events WHERE stream = event.stream AND seq = 1)"""


def _tally(ended: Iterable[Values]) -> Iterator[Values]:
    groups = defaultdict(list)
    for hour, owner, agent, envelope in ended:
        groups[hour, owner, agent].append(envelope)
    for (hour, owner, agent), envelopes in groups.items():
        endings = map(itemgetter("status", "ms", "tokens", "cost"), map(orjson.loads, envelopes))
        statuses, ms, tokens, costs = zip(*endings, strict=True)
        totals = len(envelopes), statuses.count("failed"), sum(ms), max(ms), sum(tokens), sum(costs)
        for hours in (1, 24):
            yield hours, hour // hours, owner, agent, *totals


TALLIES = Report(
    table="tallies",
    key=("hours", "period", "owner", "agent"),
    measures={"runs": sum, "errors": sum, "ms": sum, "slowest_ms": max, "tokens": sum, "cost": sum},
    reads=(f"event.at / {HOUR}", "runs.owner", "coalesce(runs.agent, '')", "event.envelope"),
    source=f"{EVENTS_OF_RUNS} WHERE event.type = 'run.ended'",
    fold=_tally,
)


def _count_calls(outcomes: Iterable[Values]) -> Iterator[Values]:
    for type, envelope in outcomes:
        facts = orjson.loads(envelope)
        if (agent := facts.get("agent_id")) is not None:
            failed, timed_out = int(type == "step.failed"), int(facts.get("reason") == "timeout")
            usage = facts.get("usage") or {}
            tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
            yield agent, 1, failed, timed_out, facts["ms"], *tokens, int(facts.get("cached") is True)


HEALTH = Report(
    table="health",
    key=("agent",),
    measures=dict.fromkeys(
        ("calls", "errors", "timeouts", "ms", "prompt_tokens", "completion_tokens", "cache_hits"), sum
    ),
    reads=("event.type", "event.envelope"),
    source="events AS event WHERE event.type IN ('step.finished', 'step.failed') AND event.envelope LIKE '%agent_id%'",
    fold=_count_calls,
)


def _operators_successes(completed: Iterable[Values]) -> Iterator[Values]:
    for position, run_id, version, admission in completed:
        accepted = upcast(Row(0, run_id, 1, "run.accepted", version, 0, admission, b"", b"", salt=None, payload=None))
        if Origin.of(accepted.envelope).kind == "operator":
            yield position, run_id


# The test on `company` only saves work: it keeps partners' runs, which are most, from reaching the fold.
SUCCESSES = Report(
    table="successes",
    key=("number", "position", "run"),
    measures={},
    reads=("event.position", "event.stream", "accepted.version", "accepted.envelope"),
    source=f"""{EVENTS_OF_RUNS} JOIN events AS accepted ON accepted.position = runs.position
        WHERE event.type = 'run.ended' AND runs.status = 'completed' AND runs.company IS NULL""",
    fold=_operators_successes,
    numbered=True,
)

PICOS_PER_MILLI = 10**9


def to_picos(cost: float) -> int:
    """Costs are summed as whole trillionths, so that no sum depends on the order of its terms."""
    return round(cost * 10**12)


def _spend(outcomes: Iterable[Values]) -> Iterator[Values]:
    for day, app, company, envelope in outcomes:
        facts = orjson.loads(envelope)
        if usage := facts.get("usage"):
            key = day, app, company, facts.get("agent_id", ""), facts.get("model", "")
            cost = divmod(to_picos(usage.get("cost", 0)), PICOS_PER_MILLI)
            yield *key, 1, usage["prompt_tokens"], usage["completion_tokens"], *cost


SPENDING = Report(
    table="spending",
    key=("day", "app", "company", "agent", "model"),
    measures=dict.fromkeys(("calls", "prompt_tokens", "completion_tokens", "millis", "picos"), sum),
    reads=(f"event.at / {DAY}", "runs.owner", "coalesce(runs.company, '')", "event.envelope"),
    source=f"""{EVENTS_OF_RUNS}
        WHERE event.type IN ('step.finished', 'step.failed') AND event.envelope LIKE '%usage%'""",
    fold=_spend,
)


def _take_part(outcomes: Iterable[Values]) -> Iterator[Values]:
    for started_at, run, envelope in outcomes:
        if agent := orjson.loads(envelope).get("agent_id"):
            yield agent, started_at, run, 1


# A run that called one agent alone is found by `runs.agent`. A fork is no agent's run.
PARTICIPANTS = Report(
    table="participants",
    key=("agent_id", "started", "run"),
    measures={"calls": sum},
    reads=("runs.started_at", "runs.position", "event.envelope"),
    source=f"""{EVENTS_OF_RUNS} WHERE event.type IN ('step.finished', 'step.failed')
        AND runs.strategy <> 'solo' AND runs.owner <> '{FORK_OWNER}' """,
    fold=_take_part,
)


def _by_people(decisions: Iterable[Values]) -> Iterator[Values]:
    for position, at, run_id, envelope in decisions:
        if actor := orjson.loads(envelope).get("actor"):  # an expiry has none
            yield position, at, run_id, actor


DECISIONS = Report(
    table="decisions",
    key=("position", "at", "run", "actor"),
    measures={},
    reads=("event.position", "event.at", "event.stream", "event.envelope"),
    source="events AS event WHERE event.type IN ('approval.decided', 'outcome.reviewed')",
    fold=_by_people,
)


def _turns_in_sessions(accepted: Iterable[Values]) -> Iterator[Values]:
    for position, envelope in accepted:
        facts = orjson.loads(envelope)
        if "session" in facts:
            yield facts["owner"], facts["conversation"], position


# The table `runs` cannot give this: it lists a run that an admin started as an app under that app.
CONVERSATIONS = Report(
    table="conversations",
    key=("caller", "conversation"),
    measures={"latest": max},
    reads=("event.position", "event.envelope"),
    source="events AS event WHERE event.type = 'run.accepted' AND event.envelope LIKE '%session%'",
    fold=_turns_in_sessions,
)


def _runs_as_apps(accepted: Iterable[Values]) -> Iterator[Values]:
    for (envelope,) in accepted:
        facts = orjson.loads(envelope)
        if facts.get("origin") == "operator" and "on_behalf" in facts:
            yield facts["on_behalf"], facts["owner"], 1


# The table `runs` lists such a run under the app, but its id is a digest of the caller's name.
CALLERS = Report(
    table="callers",
    key=("app", "caller"),
    measures={"runs": sum},
    reads=("event.envelope",),
    source="events AS event WHERE event.type = 'run.accepted' AND event.envelope LIKE '%on_behalf%'",
    fold=_runs_as_apps,
)

REPORTS = (TALLIES, HEALTH, SUCCESSES, SPENDING, PARTICIPANTS, DECISIONS, CONVERSATIONS, CALLERS)
