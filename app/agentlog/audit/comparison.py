"""What differs between two runs. Times, ids and token counts always do, and are left out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from agentlog.audit.source import Source
from agentlog.differences import difference
from agentlog.log.events import Json
from agentlog.log.events.runs import METERED
from agentlog.projections.record import Record
from agentlog.projections.trace import exchange


@dataclass
class Part:
    name: str  # `prompt`, a step, or `result`
    state: Literal["same", "differs", "only in a", "only in b"]
    diffs: dict[str, list[str]] = field(default_factory=dict)  # by what differs in it


def compare(a: Source, b: Source) -> Iterator[Part]:
    yield _part("prompt", *({"text": side.record.accepted.payload["text"]} for side in (a, b)))
    for name in compared_steps(a.record, b.record):
        yield compare_step(a, b, name)
    yield _part("result", _result(a), _result(b))


def compared_steps(a: Record, b: Record) -> list[str]:
    """A metered call is the inside of a step, which a fork may have reused."""
    return [name for name, attempts in (a.steps | b.steps).items() if attempts[-1].started.envelope["kind"] != METERED]


def compare_step(a: Source, b: Source, name: str) -> Part:
    if not (name in a.record.steps and name in b.record.steps):
        return Part(name, "only in a" if name in a.record.steps else "only in b")
    ours, theirs = _step(a, name), _step(b, name)
    if "request" not in ours or "request" not in theirs:  # a fork did not send it
        ours["request"] = theirs["request"] = None
    return _part(name, ours, theirs)


def _part(name: str, ours: Json, theirs: Json) -> Part:
    diffs = {aspect: difference(ours[aspect], theirs[aspect], "a", "b") for aspect in ours}
    diffs = {aspect: lines for aspect, lines in diffs.items() if lines}
    return Part(name, "differs" if diffs else "same", diffs)


def _step(source: Source, name: str) -> Json:
    attempt = source.record.steps[name][-1]
    said = exchange(source.record, attempt, source.memory)
    response = said["response"] or {"error": said["error"]}
    sent = {} if "source" in attempt.started.envelope else {"request": said["request"]}
    return {**sent, "response": response["text"] if list(response) == ["text"] else response}


def _result(source: Source) -> Json:
    record = source.record
    return {"status": " ".join(filter(None, [record.status, record.code])), "answer": record.answer}
