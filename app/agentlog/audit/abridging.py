"""Replaying the turns of a long conversation without reading all the earlier ones again for each.

A replay only compares digests, and a request has that of its remembered words. So a conversation is read once, for
the digest at each of its turns. Tool calls are remembered only up to an allowance, so each turn reads its own few.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentlog.audit.source import Source, erasure_times
from agentlog.catalog.agents import PythonAgent
from agentlog.catalog.setup import Setup
from agentlog.engine.records import load_memory, read_turns
from agentlog.log.event import AnyEvent
from agentlog.log.events.runs import Turn
from agentlog.log.runs import earlier_turns
from agentlog.log.store import Store
from agentlog.projections.memory import Abridged, Wording, digests_of_words, wording_of
from agentlog.projections.record import Record
from agentlog.projections.turns import ALLOWED_CALLS, TurnChooser

SHORT_TURNS = 8  # up to this turn, reading the earlier ones costs no more
KEPT_CONVERSATIONS = 1000


@dataclass
class _Conversation:
    """What is kept of the turns before the turn `before`. Text is kept only of those that called tools."""

    before: int
    numbers: list[int]  # of the turns that are remembered
    digests: dict[Wording, list[str]]  # of their words, up to each of those
    has_rooms: set[int]  # the turns after which a model gets only as much as fits
    erased_at: dict[int, int]
    calling: dict[int, tuple[AnyEvent, AnyEvent]] = field(default_factory=dict)  # each one's start and end
    # The numbers of those turns, oldest first, by owner, agent and whether the calls were writes.
    by_allowance: defaultdict[tuple[str, str, bool], list[int]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    async def read(cls, store: Store, record: Record, wordings: set[Wording]) -> "_Conversation":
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
        return known

    async def source(self, store: Store, record: Record) -> Source | None:
        number = record.accepted.envelope["turn"]
        last = bisect_left(self.numbers, number) - 1
        if last < 0 or self.numbers[last] in self.has_rooms:
            return None
        recent = set()
        for numbers in self.by_allowance.values():
            end = bisect_left(numbers, number)
            recent.update(numbers[max(0, end - ALLOWED_CALLS) : end])
        page = [self.calling[each] for each in sorted(recent, reverse=True)]
        memory = Abridged(await read_turns(store, TurnChooser(record), page))
        memory.setdefault(self.numbers[last], Turn(turn=self.numbers[last], question="", answer="", calls=[]))
        memory.digests = {wording: digests[last] for wording, digests in self.digests.items()}
        lost = [turn for turn, at in self.erased_at.items() if turn < number and at > record.accepted.at]
        return Source(record, memory, lost)


class Abridger:
    """Gives a run's `Source` with only as much of its conversation as a replay needs. Ask for the newest runs first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._conversations: dict[str, _Conversation] = {}  # the least recently used first

    async def source(self, record: Record, setups: Sequence[Setup]) -> Source | None:
        """None if a replay under these setups needs the earlier turns themselves, or only a few of them."""
        admission = record.accepted.envelope
        known = self._conversations.pop(admission["conversation"], None)
        if admission["turn"] <= SHORT_TURNS:
            return None
        # Until a run has taken a step, turns before it may be unfinished, and so missing from what is read for it.
        can_abridge = bool(record.steps) and all(map(_sends_all, setups)) and not _was_too_long(record)
        wordings = set(map(wording_of, setups)) if can_abridge else set()
        if can_abridge and not (known and known.before >= admission["turn"] and wordings <= known.digests.keys()):
            known = await _Conversation.read(self._store, record, wordings.union(known.digests if known else ()))
        if not known:
            return None
        self._conversations[admission["conversation"]] = known
        if len(self._conversations) > KEPT_CONVERSATIONS:
            del self._conversations[next(iter(self._conversations))]
        return await known.source(self._store, record) if can_abridge else None


def _sends_all(setup: Setup) -> bool:
    """Whether its requests hold every remembered turn, and are matched by the digest of their words alone.

    A step of format 1 is matched by its whole body, and users' code is given the words themselves.
    """
    has_code = any(isinstance(agent, PythonAgent) for agent in setup.agents)
    return setup.remembers is None and setup.rules["memory"] > 1 and not has_code


def _was_too_long(record: Record) -> bool:
    return any(last.failed and "too_long" in last.failed.envelope for *_, last in record.steps.values())
