"""The exact request of a step, from the record alone. Addresses and keys are no part of a request."""

from typing import Any

from agentlog.log import format1
from agentlog.log.event import Event
from agentlog.log.events import Json
from agentlog.log.events.runs import Intent, Request
from agentlog.log.references import expand
from agentlog.projections.memory import answered, recollect
from agentlog.projections.record import Attempt, Record
from agentlog.projections.turns import Turns


def exact_request(record: Record, attempt: Attempt, turns: Turns) -> Json:
    """What an attempt sent. It has the recorded digest, unless an earlier turn that it quoted has been erased since."""
    started = attempt.started
    if "recipe" not in started.payload:
        return _Requests(record, turns)[started.seq]

    def last(step: str) -> tuple[Any, Any]:
        final = record.steps[step][-1]
        return final.started.payload, final.outcome and final.outcome.payload

    recipes = format1.Recipes(record.accepted.payload["setup"], last, record.text, answered(turns))
    return recipes.request(started.envelope["kind"], started.payload["recipe"])


class _Requests(dict[int, Json]):
    """A run's requests, by the `seq` of each `step.started`. One is expanded when it is first asked for."""

    def __init__(self, record: Record, turns: Turns) -> None:
        self._record, self._turns = record, turns
        self._started: dict[int, Event[Intent, Request]] = {
            attempt.started.seq: attempt.started for attempts in record.steps.values() for attempt in attempts
        }

    def __missing__(self, seq: int) -> Json:
        accepted, payload = self._record.accepted, self._started[seq].payload
        recorded = payload.get("memory")
        sources = {
            "setup": accepted.payload["setup"],
            "events": self._record.payloads(),
            "requests": self,
            **(recollect(self._turns, recorded) if recorded else {}),
        }
        self[seq] = expand(payload["request"], sources)
        return self[seq]
