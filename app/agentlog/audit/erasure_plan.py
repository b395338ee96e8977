"""What an erasure would take, and what it would leave."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import model_validator

from agentlog.audit.erasure_forks import forks_holding
from agentlog.audit.filters import Filters
from agentlog.audit.reasons import Reason
from agentlog.engine.records import load_record
from agentlog.errors import UserError
from agentlog.log.evidence import kept_forks, turns
from agentlog.log.holds import has_holds, is_held
from agentlog.log.origin import FORK_OWNER
from agentlog.log.runs import RunRow, find_run
from agentlog.log.search import RunFilter
from agentlog.log.store import Store
from agentlog.projections.memory import holds
from agentlog.projections.quotations import PASSAGE_BYTES
from agentlog.projections.record import Record
from agentlog.projections.turns import CALL_CHARS, is_remembered

PASSAGES = 200  # so many of a turn's first sentences are looked for in later ones
UNFINISHED = ("running", "paused")


Finder = Callable[[RunFilter], AsyncIterator[RunRow]]


class Scope(Filters):
    """What to erase: one run, the imported history, or the runs that match the filters."""

    run: str | None = None
    imported_history: Literal[True] | None = None  # the records that `--history` found in its files
    reason: Reason | None = None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        has_filters = any(getattr(self, name) not in (None, []) for name in Filters.model_fields)
        if (self.run is not None) + bool(self.imported_history) + has_filters != 1:
            raise ValueError("give run, imported_history or filters, such as conversation, company or subject")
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
    held: list[str] = field(default_factory=list)  # these are left too
    apps: list[str] = field(default_factory=list)  # whose runs matched
    conversation: str | None = None
    later_turns: list[LaterTurn] = field(default_factory=list)


async def plan_erasure(store: Store, scope: Scope, find: Finder) -> ErasurePlan:
    """What erasing would do. Raises `UserError` if the scope names nothing, or one run that is unfinished."""
    plan = ErasurePlan()
    if scope.run is not None:
        run = await find_run(store, scope.run)
        if not run:
            raise UserError(f"there is no run {scope.run}")
        if run.status in UNFINISHED:
            raise UserError(f"run {run.id} is {run.status}: cancel it, or wait for its end")
        if not await is_held(store, run.id):
            plan.conversation, plan.later_turns = run.conversation, await _later_turns(store, run)
    elif scope.conversation is not None and not await turns(store, scope.conversation):
        raise UserError(f"there is no conversation {scope.conversation}")
    may_be_held, has_forks = await has_holds(store), bool(await kept_forks(store))
    matched, sources, apps = set(), set(), set()  # the first two by position: forks, and what forks may have copied

    async def count(run: RunRow) -> bool:
        """Whether its text is to go, or has gone."""
        if run.erased:
            return True
        if may_be_held and await is_held(store, run.id):
            plan.held.append(run.id)
            return False
        if run.status in UNFINISHED:
            plan.unfinished.append(run.id)
        else:
            plan.runs += 1
        return True

    async for run in runs_in(store, scope, find):
        apps.add(run.owner)
        if run.owner == FORK_OWNER:
            matched.add(run.position)
        if await count(run) and has_forks:
            sources.add(run.position)
    async for fork in forks_holding(store, lambda run: run.position in sources):
        if fork.position not in matched and await count(fork) and fork.status not in UNFINISHED:
            plan.forks.append(fork.id)
    plan.apps = sorted(apps - {FORK_OWNER})
    return plan


async def runs_in(store: Store, scope: Scope, find: Finder) -> AsyncIterator[RunRow]:
    """Those that the scope itself names, erased or not."""
    if scope.run is not None:
        if run := await find_run(store, scope.run):
            yield run
    elif not scope.imported_history:
        async for run in find(scope.checked()):
            yield run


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
    """Users' code may also have put one into a request or an exception, as it is or written out as JSON."""
    attempts = [attempt for attempts in record.steps.values() for attempt in attempts]
    requests = [each.started.payload.get("request") for each in attempts if "memory" in each.started.payload]
    failures = [each.failed.payload for each in attempts if each.failed]
    texts = [*(event.payload["text"] for event in record.texts.values()), *_strings([*requests, *failures])]
    escaped = {json.dumps(each, ensure_ascii=is_ascii)[1:-1] for each in passages for is_ascii in (True, False)}
    spellings = escaped.union(passages)
    return any(spelling in text for text in texts for spelling in spellings)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(item)


def _saw(record: Record, earlier: RunRow, newer: int) -> bool:
    """A step of format 1 names no turns. It says only how many messages of completed turns it remembered."""
    recalled = filter(None, (attempts[-1].started.payload.get("memory") for attempts in record.steps.values()))
    return any(
        holds(memory, earlier.turn) if memory["turns"] else earlier.status == "completed" and memory["messages"] > newer
        for memory in recalled
    )
