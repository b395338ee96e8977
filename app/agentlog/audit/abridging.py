"""Replaying the turns of a long conversation without reading all the earlier ones again for each.

A replay only compares digests, and a request has that of its remembered words. So a conversation is read once, for
the digest at each of its turns. Tool calls are remembered only up to an allowance, so each turn reads its own few.
Where a digest will not do, the words are kept from that one reading.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentlog import limits
from agentlog.audit.source import Source, erasure_times
from agentlog.catalog.agents import PythonAgent
from agentlog.catalog.setup import Setup
from agentlog.engine.records import load_memory, read_turns
from agentlog.log.event import AnyEvent
from agentlog.log.events.runs import Turn
from agentlog.log.runs import earlier_turns
from agentlog.log.store import Store
from agentlog.projections.memory import Abridged, Wording, digests_of_words, size_of, wording_of
from agentlog.projections.record import Record
from agentlog.projections.turns import ALLOWED_CALLS, TurnChooser, Turns

SHORT_TURNS = 8  # up to this turn, reading the earlier ones costs no more
KEPT_CONVERSATIONS = 1000
KEPT_BYTES = 64 * limits.MIB  # of words, beside those of the conversation at hand


@dataclass
class _Conversation:
    """What is kept of the turns before the turn `before`."""

    before: int
    numbers: list[int]  # of the turns that are remembered
    digests: dict[Wording, list[str]]  # of their words, up to each of those
    has_rooms: set[int]  # the turns after which a model gets only as much as fits
    erased_at: dict[int, int]
    words: Turns | None = None  # the turns without the tool calls that they made, if a run needs them
    size: int = 0  # of those words
    calling: dict[int, tuple[AnyEvent, AnyEvent]] = field(default_factory=dict)  # the start and end of each with calls
    # The numbers of those turns, oldest first, by owner, agent and whether the calls were writes.
    by_allowance: defaultdict[tuple[str, str, bool], list[int]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    async def read(cls, store: Store, record: Record, wordings: set[Wording], *, with_words: bool) -> "_Conversation":
        admission, turns = record.accepted.envelope, await load_memory(store, record)
        kept = [turn for turn in turns.values() if turn]
        known = cls(
            admission["turn"],
            [turn["turn"] for turn in kept],
            {wording: list(digests_of_words(kept, wording)) for wording in wordings},
            {turn["turn"] for turn in kept if turn.get("rooms")},
            await erasure_times(store, admission["conversation"], turns),
        )
        for accepted, ended in reversed(
            await earlier_turns(store, admission["conversation"], known.before, known.before)
        ):
            if ended.content is not None and (places := ended.envelope.get("calls")):
                number, owner = accepted.envelope["turn"], accepted.envelope["owner"]
                known.calling[number] = accepted, ended
                for allowance in {(owner, place["agent"], place["writes"]) for place in places}:
                    known.by_allowance[allowance].append(number)
        if with_words:
            known.words, known.size = turns, size_of(text for t in kept for text in (t["question"], t["answer"] or ""))
            for turn in kept:
                if turn["turn"] in known.calling:
                    turn["calls"] = []
        return known

    def serves(self, turn: int, wordings: set[Wording], *, with_words: bool) -> bool:
        return self.before >= turn and wordings <= self.digests.keys() and not (with_words and self.words is None)

    async def source(self, store: Store, record: Record, *, with_words: bool) -> Source | None:
        number = record.accepted.envelope["turn"]
        last = bisect_left(self.numbers, number) - 1
        if last < 0 or self.numbers[last] in self.has_rooms:
            return None
        recent = set()
        for numbers in self.by_allowance.values():
            end = bisect_left(numbers, number)
            recent.update(numbers[max(0, end - ALLOWED_CALLS) : end])
        page = [self.calling[each] for each in sorted(recent, reverse=True)]
        with_calls = await read_turns(store, TurnChooser(record), page)
        lost = [turn for turn, at in self.erased_at.items() if turn < number and at > record.accepted.at]
        if with_words and self.words:
            return Source(record, {n: turn for n, turn in self.words.items() if n < number} | with_calls, lost)
        memory = Abridged(with_calls)
        memory.setdefault(self.numbers[last], Turn(turn=self.numbers[last], question="", answer="", calls=[]))
        memory.digests = {wording: digests[last] for wording, digests in self.digests.items()}
        return Source(record, memory, lost)


class Abridger:
    """Gives a run's `Source` with only as much of its conversation as a replay needs. Ask for the newest runs first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._conversations: dict[str, _Conversation] = {}  # the least recently used first
        self._size = 0  # of all their words

    async def source(self, record: Record, setups: Sequence[Setup]) -> Source | None:
        """None if a replay under these setups needs only a few of the earlier turns."""
        conversation, turn = record.accepted.envelope["conversation"], record.accepted.envelope["turn"]
        known = self._take(conversation)
        if turn <= SHORT_TURNS:
            return None
        # Until a run has taken a step, turns before it may be unfinished, and so missing from what is read for it.
        if not record.steps or all(setup.remembers is not None for setup in setups):
            if known:
                self._keep(conversation, known)
            return None
        with_words = _was_too_long(record) or not all(map(_needs_only_a_digest, setups))
        wordings = set() if with_words else set(map(wording_of, setups))
        if not (known and known.serves(turn, wordings, with_words=with_words)):
            wordings.update(known.digests if known else ())
            keeps_words = with_words or bool(known and known.words)
            known = await _Conversation.read(self._store, record, wordings, with_words=keeps_words)
        self._keep(conversation, known)
        return await known.source(self._store, record, with_words=with_words)

    def _take(self, conversation: str) -> _Conversation | None:
        if known := self._conversations.pop(conversation, None):
            self._size -= known.size
        return known

    def _keep(self, conversation: str, known: _Conversation) -> None:
        while len(self._conversations) >= KEPT_CONVERSATIONS or self._size > KEPT_BYTES:
            self._take(next(iter(self._conversations)))
        self._conversations[conversation] = known
        self._size += known.size


def _needs_only_a_digest(setup: Setup) -> bool:
    """Whether its requests hold every remembered turn, and are matched by the digest of their words alone.

    A step of format 1 is matched by its whole body, and users' code is given the words themselves.
    """
    has_code = any(isinstance(agent, PythonAgent) for agent in setup.agents)
    return setup.remembers is None and setup.rules["memory"] > 1 and not has_code


def _was_too_long(record: Record) -> bool:
    return any(last.failed and "too_long" in last.failed.envelope for *_, last in record.steps.values())
