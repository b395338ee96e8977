"""A run with all that it refers to, from a store or from an export."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentlog.audit.intact import check_earlier_turns, intact_events
from agentlog.catalog.setup import Setup
from agentlog.engine.records import load_memory
from agentlog.errors import UserError
from agentlog.log.definitions import Definitions
from agentlog.log.event import Row
from agentlog.log.evidence import turns
from agentlog.log.runs import find_run
from agentlog.log.store import Store
from agentlog.log.upcasting import decode
from agentlog.projections.record import Record
from agentlog.projections.turns import TurnChooser, Turns, copied_turns


@dataclass
class Source:
    record: Record
    memory: Turns  # all that its conversation remembers before it
    lost: list[int] = field(default_factory=list)  # earlier turns that it remembered, and that have been erased since
    foreign: bool = False  # it came from a file, so its definitions are not to be acted on

    @classmethod
    async def stored(cls, store: Store, run_id: str) -> "Source":
        """Raises `Tampered` if it, or a turn before it, does not match its hashes."""
        if not (run := await find_run(store, run_id)):
            raise UserError(f"there is no run {run_id}")
        await check_earlier_turns(store, run)
        return await cls.of(store, Record.of(await intact_events(store, run)))

    @classmethod
    async def of(cls, store: Store, record: Record, setups: Sequence[Setup | None] = (None,)) -> "Source":
        """Given `setups`, it has only the earlier turns that those can send, so a long conversation costs no more."""
        if record.erased:
            return cls(record, {})
        memory = max([await load_memory(store, record, setup) for setup in setups], key=len)
        erased_at = await erasure_times(store, record.accepted.envelope["conversation"], memory)
        return cls(record, memory, [turn for turn, at in erased_at.items() if at > record.accepted.at])

    @classmethod
    async def exported(cls, streams: list[list[Row]], definitions: dict[str, bytes]) -> "Source":
        """From the events of a conversation's turns, of which the last is the run, and the definitions they name."""

        async def fetch(digest: str) -> bytes | None:
            return definitions.get(digest)

        known = Definitions(fetch)
        *earlier, events = [await decode(rows, known) for rows in streams]
        source = cls(Record.of(events), {}, foreign=True)
        if source.record.erased:
            return source
        chooser, source.memory = TurnChooser(source.record), copied_turns(source.record.accepted.payload)
        for told in reversed(earlier):
            record = Record.of(told)
            if record.ended and (turn := chooser.choose(record.accepted, record.ended)):
                source.memory = {turn.number: turn.read({event.seq: event for event in told})} | source.memory
                if record.erased and record.last.at > source.record.accepted.at:
                    source.lost.append(turn.number)
            source.memory = copied_turns(record.accepted.content) | source.memory
        source.lost.sort()
        return source


async def erasure_times(store: Store, conversation: str, memory: Turns) -> dict[int, int]:
    """When each of these turns was erased, if it was."""
    erased = {number for number, turn in memory.items() if turn is None}
    runs = [run for run in await turns(store, conversation) if run.turn in erased] if erased else []
    return {run.turn: erasure.at for run in runs if (erasure := await store.last(run.id))}
