"""The exact request of a step, from the record alone. Addresses and keys are no part of a request."""

from typing import Any, NoReturn

from agentlog.log import format1
from agentlog.log.events import Json
from agentlog.log.references import expand
from agentlog.projections.memory import answered, recollect
from agentlog.projections.record import Attempt, Record
from agentlog.projections.turns import Turns


def exact_request(record: Record, attempt: Attempt, turns: Turns) -> Json:
    """What an attempt sent. It has the recorded digest, unless an earlier turn that it quoted has been erased since."""
    started = attempt.started
    if "recipe" not in started.payload:
        return _expanded_request(record, attempt, turns)

    def last(step: str) -> tuple[Any, Any]:
        final = record.steps[step][-1]
        return final.started.payload, final.outcome and final.outcome.payload

    recipes = format1.Recipes(record.accepted.payload["setup"], last, record.text, answered(turns))
    return recipes.request(started.envelope["kind"], started.payload["recipe"])


class _NotExpandedYet(Exception):
    def __init__(self, seq: int) -> None:
        self.seq = seq


class _Expanded(dict[int, Json]):
    """Requests, by the `seq` of each `step.started`."""

    def __missing__(self, seq: int) -> NoReturn:
        raise _NotExpandedYet(seq)


def _expanded_request(record: Record, attempt: Attempt, turns: Turns) -> Json:
    """A request may extend an earlier one. This does not recurse, since users' code makes chains of thousands."""
    seq = attempt.started.seq
    expanded, wanted = _Expanded(), [seq]
    sources = {"setup": record.accepted.payload["setup"], "events": record.payloads(), "requests": expanded}
    while wanted:
        payload = record.starts[wanted[-1]].payload
        remembered = recollect(turns, payload["memory"]) if payload.get("memory") else {}
        try:
            expanded[wanted[-1]] = expand(payload["request"], sources | remembered)
            wanted.pop()
        except _NotExpandedYet as missing:
            if missing.seq >= wanted[-1]:
                raise ValueError("a request refers to one that is not earlier") from None
            wanted.append(missing.seq)
    return expanded[seq]
