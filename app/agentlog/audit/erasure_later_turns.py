"""The turns that an erasure leaves, but affects: those that were sent an erased turn, or that repeat its words."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentlog.engine.records import load_record
from agentlog.log.phrases import units
from agentlog.log.runs import RunRow
from agentlog.log.search import RunFilter
from agentlog.log.store import Store
from agentlog.projections.memory import holds
from agentlog.projections.quotations import PASSAGE_BYTES
from agentlog.projections.record import Record
from agentlog.projections.turns import CALL_CHARS, is_remembered

PASSAGES = 200  # so many of a turn's first sentences are looked for in later ones
SEARCHED_UNITS = 20  # so many of a turn's first words are searched for, to find chats that were sent it as history
SEARCHES = 500  # with more than so many to make, all of an app's later runs are read instead


Finder = Callable[[RunFilter], AsyncIterator[RunRow]]


@dataclass
class LaterTurn:
    run_id: str
    turn: int
    quotes: bool  # it repeats a passage of an erased turn, word for word, and keeps it
    replayable: bool
    conversation: str


async def affected_turns(store: Store, conversation: list[RunRow], to_erase: set[int]) -> list[LaterTurn]:
    """The turns that stay, and that erasing those with these numbers would affect, or would leave their words in."""
    staying = {turn.turn for turn in conversation if not turn.erased} - to_erase
    affected: list[LaterTurn] = []
    passages: list[str] = []
    earlier: list[tuple[RunRow, int]] = []  # each turn that goes, and how many messages were remembered up to its end
    messages, last = 0, max(staying, default=0)
    for turn in conversation:
        if turn.turn > last or turn.erased or not (earlier or turn.turn in to_erase):
            continue
        if not (record := await load_record(store, turn.id)):
            continue
        if turn.turn in staying:
            quotes = await asyncio.to_thread(_quotes, record, passages)
            saw_one = any(_saw(record, gone, messages - until) for gone, until in earlier)
            if quotes or saw_one:
                affected.append(LaterTurn(turn.id, turn.turn, quotes, not saw_one, turn.conversation))
        messages += 2 * (turn.status == "completed")
        if turn.turn in to_erase and record.ended and is_remembered(record.ended.envelope):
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


class Repetitions:
    """Other chat completions that began a conversation with an erased one in their history, and so stored it again.

    They are not erased with it, since nothing shows that the same person sent them.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._exchanges: set[int] = set()  # their hashes, since there may be too many to keep their text
        self._since: dict[str, int] = {}  # by app
        self._phrases: defaultdict[str, set[str]] = defaultdict(set)  # by app

    async def look_for(self, run: RunRow) -> None:
        (start,) = await self._store.read(run.id, limit=1)
        record = await load_record(self._store, run.id) if "fingerprint" in start.envelope else None
        if not record or record.erased or not record.answer:
            return
        said = record.accepted.payload["text"], record.answer
        if words := max(map(units, said), key=len)[:SEARCHED_UNITS]:
            self._exchanges.add(_exchange(run.owner, *said))
            self._since[run.owner] = min(run.started_at, self._since.get(run.owner, run.started_at))
            if len(self._phrases[run.owner]) <= SEARCHES:
                self._phrases[run.owner].add(" ".join(words))

    async def found(self, find: Finder, going: set[int]) -> list[LaterTurn]:
        """`going` has the positions of the runs that are to be erased."""
        chats: dict[str, LaterTurn] = {}
        for owner, phrases in self._phrases.items():
            for text in sorted(phrases) if len(phrases) <= SEARCHES else [None]:
                async for chat in find(RunFilter(owner=owner, since=self._since[owner], text=text)):
                    if chat.turn == 1 and chat.position not in going and await self._repeats(chat):
                        chats[chat.id] = LaterTurn(chat.id, chat.turn, True, True, chat.conversation)
        return list(chats.values())

    async def _repeats(self, chat: RunRow) -> bool:
        (accepted,) = await self._store.read(chat.id, limit=1)
        history = (accepted.content or {}).get("turns", ())
        return any(_exchange(chat.owner, turn["question"], turn["answer"] or "") in self._exchanges for turn in history)


def _exchange(owner: str, question: str, answer: str) -> int:
    return hash((owner, question.strip(), answer.strip()))


def _quotes(record: Record, passages: list[str]) -> bool:
    """Whether the run has any of the passages in its message or a reply.

    Users' code may also have put one into a request or an exception, as it is or written out as JSON.
    """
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
    """Whether a request of the run held the `earlier` turn, after which `newer` messages had been remembered.

    A step of format 1 names no turns. It says only how many messages of completed turns it remembered.
    """
    recalled = filter(None, (attempts[-1].started.payload.get("memory") for attempts in record.steps.values()))
    return any(
        holds(memory, earlier.turn) if memory["turns"] else earlier.status == "completed" and memory["messages"] > newer
        for memory in recalled
    )
