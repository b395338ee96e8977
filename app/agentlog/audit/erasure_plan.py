"""What an erasure would take, and what it would leave."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import model_validator

from agentlog.audit.erasure_forks import forks_holding
from agentlog.catalog.fields import Definition
from agentlog.engine.records import load_record
from agentlog.errors import UserError
from agentlog.log.events.catalog import CATALOG
from agentlog.log.evidence import kept_runs, turns
from agentlog.log.runs import RunRow, find_run
from agentlog.log.store import Store
from agentlog.projections.memory import holds
from agentlog.projections.record import Record
from agentlog.projections.turns import CALL_CHARS, is_remembered

PASSAGES, PASSAGE_BYTES = 200, 12  # a turn's first sentences are looked for in later ones, unless they are shorter
UNFINISHED = ("running", "paused")


class Scope(Definition):
    """What to erase: one of these."""

    run: str | None = None
    conversation: str | None = None
    company: str | None = None
    imported_history: Literal[True] | None = None  # the records that `--history` found in its files

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if [self.run, self.conversation, self.company, self.imported_history].count(None) != 3:
            raise ValueError("give one of run, conversation, company and imported_history")
        return self


@dataclass
class LaterTurn:
    run_id: str
    turn: int
    quotes: bool  # it repeats a passage of the erased turn, word for word, and keeps it
    replayable: bool


@dataclass
class ErasurePlan:
    runs: int = 0  # forks too
    forks: list[str] = field(default_factory=list)  # they hold copies, so they go too
    unfinished: list[str] = field(default_factory=list)  # these are left; a fork among them is erased when it ends
    conversation: str | None = None
    later_turns: list[LaterTurn] = field(default_factory=list)


async def plan_erasure(store: Store, scope: Scope) -> ErasurePlan:
    """What erasing would do. Raises `UserError` if the scope names nothing, or one run that is unfinished."""
    plan = ErasurePlan()
    if scope.run is not None:
        run = await find_run(store, scope.run)
        if not run:
            raise UserError(f"there is no run {scope.run}")
        if run.status in UNFINISHED:
            raise UserError(f"run {run.id} is {run.status}: cancel it, or wait for its end")
        plan.conversation, plan.later_turns = run.conversation, await _later_turns(store, run)
    elif scope.conversation is not None and not await turns(store, scope.conversation):
        raise UserError(f"there is no conversation {scope.conversation}")
    elif scope.company is not None:
        entry = {"kind": "companies", "id": scope.company}.items()
        if not [event async for event in store.events(CATALOG) if entry <= event.envelope.items()]:
            raise UserError(f"there is no company {scope.company}")
    async for run, is_copy in runs_in(store, scope):
        if run.status in UNFINISHED:
            plan.unfinished.append(run.id)
        else:
            plan.runs += 1
            plan.forks += [run.id] * is_copy
    return plan


async def runs_in(store: Store, scope: Scope) -> AsyncIterator[tuple[RunRow, bool]]:
    """The runs that still have their text, each with whether it is only here as a copy of another's."""
    one = await find_run(store, scope.run) if scope.run else None

    def is_in_scope(run: RunRow) -> bool:
        if one:
            return run.id == one.id
        return run.conversation == scope.conversation or (scope.company is not None and run.company == scope.company)

    async for fork in forks_holding(store, is_in_scope):
        yield fork, True
    if scope.company is not None:
        async for run in kept_runs(store, company=scope.company):
            yield run, False
    else:
        for run in [one] if one else await turns(store, scope.conversation or ""):
            if not run.erased:
                yield run, False


async def _later_turns(store: Store, run: RunRow) -> list[LaterTurn]:
    """Those that erasing this turn would affect, or would leave its words in."""
    record = await load_record(store, run.id)
    if not record or record.erased or not record.ended or not is_remembered(record.ended.envelope):
        return []
    results = [record.texts.get(place["outcome"]) for place in record.ended.envelope.get("calls", ())]
    texts = [result.payload["text"][:CALL_CHARS] for result in results if result]
    said = "\n".join([record.accepted.payload["text"], record.answer or "", *texts])
    sentences = dict.fromkeys(sentence.strip() for sentence in re.split(r"[\n。！？]|[.!?](?:\s|$)", said))
    passages = [text for text in sentences if len(text.encode()) >= PASSAGE_BYTES][:PASSAGES]
    affected, newer = [], 0  # how many remembered messages are newer than this turn's
    for turn in await turns(store, run.conversation):
        if turn.turn > run.turn and not turn.erased and (later := await load_record(store, turn.id)):
            quotes = await asyncio.to_thread(_quotes, later, passages)
            saw_it = _saw(later, run, newer)
            if quotes or saw_it:
                affected.append(LaterTurn(turn.id, turn.turn, quotes, not saw_it))
            newer += 2 * (turn.status == "completed")
    return affected


def _quotes(record: Record, passages: list[str]) -> bool:
    return any(passage in event.payload["text"] for event in record.texts.values() for passage in passages)


def _saw(record: Record, earlier: RunRow, newer: int) -> bool:
    """A step of format 1 names no turns. It says only how many messages of completed turns it remembered."""
    recalled = filter(None, (attempts[-1].started.payload.get("memory") for attempts in record.steps.values()))
    return any(
        holds(memory, earlier.turn) if memory["turns"] else earlier.status == "completed" and memory["messages"] > newer
        for memory in recalled
    )
