"""What an erasure would take, and what it would leave."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import model_validator

from agentlog.audit.erasure_forks import forks_holding
from agentlog.audit.filters import Filters
from agentlog.audit.reasons import Reason
from agentlog.engine.records import load_record
from agentlog.errors import UserError
from agentlog.log.evidence import kept_forks, turns
from agentlog.log.holds import has_holds, is_held
from agentlog.log.origin import FORK_OWNER
from agentlog.log.phrases import units
from agentlog.log.runs import RunRow, find_run, last_turn
from agentlog.log.search import RunFilter
from agentlog.log.store import Store
from agentlog.projections.memory import holds
from agentlog.projections.quotations import PASSAGE_BYTES
from agentlog.projections.record import Record
from agentlog.projections.turns import CALL_CHARS, is_remembered

PASSAGES = 200  # so many of a turn's first sentences are looked for in later ones
SEARCHED_UNITS = 20  # so many of a turn's first words are searched for, to find chats that were sent it as history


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

    @property
    def takes_whole_conversations(self) -> bool:
        """All the turns of a conversation have the same app, company and subject."""
        return self.model_dump(exclude_none=True).keys() <= {"app", "company", "conversation", "subject", "reason"}


@dataclass
class LaterTurn:
    run_id: str
    turn: int
    quotes: bool  # it repeats a passage of an erased turn, word for word, and keeps it
    replayable: bool
    conversation: str


@dataclass
class ErasurePlan:
    runs: int = 0  # forks too
    forks: list[str] = field(default_factory=list)  # they hold copies, so they go too
    unfinished: list[str] = field(default_factory=list)  # these are left; a fork among them is erased when it ends
    held: list[str] = field(default_factory=list)  # these are left too
    apps: list[str] = field(default_factory=list)  # whose runs matched
    conversation: str | None = None  # of the one run that was named
    later_turns: list[LaterTurn] = field(default_factory=list)  # those that stay, and are affected


async def plan_erasure(store: Store, scope: Scope, find: Finder) -> ErasurePlan:
    """What erasing would do. Raises `UserError` if the scope names nothing, or one run that is unfinished."""
    plan = ErasurePlan()
    if scope.run is not None:
        run = await find_run(store, scope.run)
        if not run:
            raise UserError(f"there is no run {scope.run}")
        if run.is_unfinished:
            raise UserError(f"run {run.id} is {run.status}: cancel it, or wait for its end")
        if not await is_held(store, run.id):
            plan.conversation, plan.later_turns = run.conversation, await _chats_repeating(store, run, find)
    elif scope.conversation is not None and not await turns(store, scope.conversation):
        raise UserError(f"there is no conversation {scope.conversation}")
    may_be_held, has_forks = await has_holds(store), bool(await kept_forks(store))
    matched, sources, apps = set(), set(), set()  # the first two by position: forks, and what forks may have copied
    going: dict[str, set[int]] = {}  # the turns to erase, of each conversation that may keep later ones
    may_split = not scope.takes_whole_conversations

    async def count(run: RunRow) -> bool:
        """Whether its text is to go, or has gone."""
        if run.erased:
            return True
        if may_be_held and await is_held(store, run.id):
            plan.held.append(run.id)
            return False
        if run.is_unfinished:
            plan.unfinished.append(run.id)
        else:
            plan.runs += 1
            if may_split and (last := await last_turn(store, run.conversation)) and last.turn > 1:
                going.setdefault(run.conversation, set()).add(run.turn)
        return True

    async for run in runs_in(store, scope, find):
        apps.add(run.owner)
        if run.owner == FORK_OWNER:
            matched.add(run.position)
        if await count(run) and has_forks:
            sources.add(run.position)
    async for fork in forks_holding(store, lambda run: run.position in sources):
        if fork.position not in matched and await count(fork) and not fork.is_unfinished:
            plan.forks.append(fork.id)
    for conversation, numbers in going.items():
        plan.later_turns += await _later_turns(store, await turns(store, conversation), numbers)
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


async def _later_turns(store: Store, conversation: list[RunRow], going: set[int]) -> list[LaterTurn]:
    """The turns that stay, and that erasing those with these numbers would affect, or would leave their words in."""
    staying = {turn.turn for turn in conversation if not turn.erased} - going
    affected: list[LaterTurn] = []
    passages: list[str] = []
    earlier: list[tuple[RunRow, int]] = []  # each turn that goes, and how many messages were remembered up to its end
    messages, last = 0, max(staying, default=0)
    for turn in conversation:
        if turn.turn > last or turn.erased or not (earlier or turn.turn in going):
            continue
        if not (record := await load_record(store, turn.id)):
            continue
        if turn.turn in staying:
            quotes = await asyncio.to_thread(_quotes, record, passages)
            saw_one = any(_saw(record, gone, messages - until) for gone, until in earlier)
            if quotes or saw_one:
                affected.append(LaterTurn(turn.id, turn.turn, quotes, not saw_one, turn.conversation))
        messages += 2 * (turn.status == "completed")
        if turn.turn in going and record.ended and is_remembered(record.ended.envelope):
            earlier.append((turn, messages))
            passages += _passages(record, record.ended.envelope.get("calls", []))
    return affected


def _passages(record: Record, calls: Sequence[Mapping[str, Any]]) -> list[str]:
    """The sentences of a turn's message, answer and remembered tool results."""
    results = [record.texts.get(place["outcome"]) for place in calls]
    texts = [result.payload["text"][:CALL_CHARS] for result in results if result]
    said = "\n".join([record.accepted.payload["text"], record.answer or "", *texts])
    sentences = dict.fromkeys(sentence.strip() for sentence in re.split(r"[\n。！？]|[.!?](?:\s|$)", said))
    return [text for text in sentences if len(text.encode()) >= PASSAGE_BYTES][:PASSAGES]


async def _chats_repeating(store: Store, run: RunRow, find: Finder) -> list[LaterTurn]:
    """Chat completions that began another conversation with this turn in their history, and so have stored it again.

    They are not erased with it, since nothing shows that the same person sent them.
    """
    record = await load_record(store, run.id)
    if not record or record.erased or not record.answer or "fingerprint" not in record.accepted.envelope:
        return []
    said = record.accepted.payload["text"].strip(), record.answer.strip()
    if not (words := max(map(units, said), key=len)[:SEARCHED_UNITS]):
        return []
    repeating = []
    async for chat in find(RunFilter(owner=run.owner, since=run.started_at, text=" ".join(words))):
        (accepted,) = await store.read(chat.id, limit=1)
        history = (accepted.content or {}).get("turns", ())
        if any((turn["question"].strip(), (turn["answer"] or "").strip()) == said for turn in history):
            repeating.append(LaterTurn(chat.id, chat.turn, True, True, chat.conversation))
    return repeating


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
