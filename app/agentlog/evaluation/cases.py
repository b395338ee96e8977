"""A case's verdict, from the record of its baseline and that of its new run."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from agentlog.audit.source import Source
from agentlog.evaluation.recorded import Call, calls_in
from agentlog.projections.record import Record

Verdict = Literal["actions_changed", "failed", "inconclusive", "answer_changed", "same"]  # the gravest first
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(slots=True)
class Side:
    """A case's run before the change, or after it. The answer is left out where the two are the same."""

    tokens: int = 0
    cost: float = 0
    answer: str | None = None

    @classmethod
    def of(cls, record: Record, *, with_answer: bool) -> "Side":
        if not record.ended:
            return cls()
        ending = record.ended.envelope
        return cls(ending["tokens"], ending["cost"], record.answer if with_answer else None)

    def add(self, other: "Side") -> None:
        self.tokens, self.cost = self.tokens + other.tokens, self.cost + other.cost


@dataclass(slots=True)
class Judgement:
    verdict: Literal["equivalent", "better", "worse", "unclear"]
    reason: str
    judge: str
    model_labelled: bool = True


@dataclass(slots=True)
class Case:
    name: str  # the run's id, or its file
    verdict: Verdict
    run_id: str | None = None  # of its baseline
    detail: str = ""  # why it failed, or could not be told
    missing_writes: list[str] = field(default_factory=list)
    extra_writes: list[str] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)  # expectations
    before: Side = field(default_factory=Side)
    after: Side = field(default_factory=Side)
    judgement: Judgement | None = None
    accepted: bool = False
    file: str | None = None  # the export of its new run

    @property
    def passed(self) -> bool:
        is_harmless = self.judgement is not None and self.judgement.verdict in ("equivalent", "better")
        return self.verdict == "same" or self.accepted or is_harmless


def compared(name: str, before: Source, after: Source, refusal: str | None) -> Case:
    """`refusal` says why the new run could not be taken to its end."""
    old, new = before.record, after.record
    if not (refusal or new.ended):
        refusal = "it waits for a hub's authorization, and a case has no OAuth grants"
    # Only a failure's first line is compared, since a traceback names files and lines.
    is_new_failure = _failure(new).partition("\n")[0] != _failure(old).partition("\n")[0]
    failure = _failure(new) if is_new_failure else ""
    was, now = _writes(before), _writes(after)
    extra = now - was
    # A run that could not be finished may only not have come to a write yet.
    missing = Counter[Call]() if refusal and not extra else was - now
    verdict: Verdict
    if extra or (missing and not failure):
        verdict = "actions_changed"
    elif refusal:
        verdict = "inconclusive"
    elif failure:
        verdict = "failed"
    else:
        verdict = "same" if old.answer == new.answer else "answer_changed"
    return Case(
        name,
        verdict,
        old.id,
        refusal or failure,
        missing_writes=list(map(str, missing.elements())),
        extra_writes=list(map(str, extra.elements())),
        before=Side.of(old, with_answer=old.answer != new.answer),
        after=Side.of(new, with_answer=old.answer != new.answer),
    )


def _failure(record: Record) -> str:
    return f"{record.code}: {record.ended.payload.get('detail')}" if record.ended and record.code else ""


def _writes(source: Source) -> Counter[Call]:
    return Counter(call for call, attempt in calls_in(source) if "writes" in attempt.started.envelope)


def why_no_baseline(source: Source) -> str | None:
    """Such a run cannot be asked again, or its end was not up to its definitions: there is nothing to compare with."""
    record = source.record
    if record.erased:
        return "erased"
    if not record.ended:
        return "unfinished"
    if source.lost:
        return "after an erased turn"
    return "stopped early" if record.stopped else None
