"""The record of who was shown what. A read is on disk before its content leaves the server."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from time import monotonic

from agentlog import limits
from agentlog.log.conversations import turns_of_others
from agentlog.log.events import Nothing
from agentlog.log.events.audit import READS, RUNS_READ, ReadAction, Reading
from agentlog.log.events.runs import Admission
from agentlog.log.evidence import turns_up_to
from agentlog.log.origin import Origin
from agentlog.log.runs import find_run, origins
from agentlog.log.store import Store

REMEMBERED = 50_000  # reads, of which the oldest are forgotten; a repeat of one of those is recorded again


class Reads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._noted: OrderedDict[tuple[str, ReadAction, str], float] = OrderedDict()  # and when
        self._recording = asyncio.Lock()

    async def note(self, actor: str, action: ReadAction, run_ids: Iterable[str]) -> None:
        """Leaves out the actor's own runs, and repeats. If it raises `Unavailable`, nothing may be shown."""
        new = self._not_noted(actor, action, dict.fromkeys(run_ids))
        for start in range(0, len(new), limits.LIST_LENGTH):
            found = await origins(self._store, new[start : start + limits.LIST_LENGTH])
            if others := [run_id for run_id, origin in found.items() if origin.starter != actor]:
                await self._record(actor, action, others)

    async def note_with_earlier_turns(self, actor: str, action: ReadAction, run_id: str) -> None:
        """For what also shows, or copies, the run's conversation up to it."""
        if run := await find_run(self._store, run_id):
            await self.note(actor, action, [turn.id for turn in await turns_up_to(self._store, run)])

    async def note_continuation(self, actor: str, turn: Admission) -> None:
        """A session's turn may repeat what others said in it. A session that runs as an app has only one caller."""
        if turn["turn"] > 1 and not Origin.of(turn).app:
            await self.note(
                actor, "continue", await turns_of_others(self._store, turn["conversation"], actor, turn["turn"])
            )

    async def _record(self, actor: str, action: ReadAction, run_ids: list[str]) -> None:
        async with self._recording:
            if new := self._not_noted(actor, action, run_ids):  # a twin of this request may have had the lock first
                await self._store.record(READS, RUNS_READ, Reading(actor=actor, action=action, run_ids=new), Nothing())
            for run_id in new:
                self._noted[actor, action, run_id] = monotonic()
                self._noted.move_to_end((actor, action, run_id))
            while len(self._noted) > REMEMBERED:
                self._noted.popitem(last=False)

    def _not_noted(self, actor: str, action: ReadAction, run_ids: Iterable[str]) -> list[str]:
        since = monotonic() - limits.READ_REPEAT_SECONDS
        return [run_id for run_id in run_ids if self._noted.get((actor, action, run_id), since) <= since]
