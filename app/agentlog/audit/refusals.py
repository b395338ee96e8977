"""Refused authentications and authorisations, counted and then put on the record together.

Nobody needs a credential to be refused, so both the size of these events and their rate are bounded.
"""

import asyncio
import logging
from collections import Counter
from time import monotonic

from agentlog.errors import Unavailable
from agentlog.log.event import iso, now
from agentlog.log.events.audit import REFUSALS, REQUESTS_REFUSED, RefusalCount, RefusalGroup, RefusalGroups
from agentlog.log.store import Store

logger = logging.getLogger(__name__)

GATHER_SECONDS = 1
BURST_EVENTS = 10  # after these, one event every `REFILL_SECONDS`
REFILL_SECONDS = 60
NAMED_GROUPS = 20  # further callers are counted without their names
GROUP_ADDRESSES = 3


class Refusals:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.totals: Counter[tuple[str, str]] = Counter()  # on this node, by door and reason
        self._groups: dict[tuple[str, str, str | None], RefusalGroup] = {}
        self._noted, self._recording = asyncio.Event(), asyncio.Lock()

    def note(self, address: str | None, door: str, reason: str, who: str | None = None) -> None:
        """`door` is the API that refused. `who` is a known app's id or a caller's name, never text from the request."""
        self.totals[door, reason] += 1
        if (door, reason, who) not in self._groups and len(self._groups) >= NAMED_GROUPS:
            who = None
        if (group := self._groups.get((door, reason, who))) is None:
            group = RefusalGroup(door=door, reason=str(reason), who=who, count=0, since=iso(now()), addresses=[])
            self._groups[door, reason, who] = group
        group["count"] += 1
        if address and address not in group["addresses"] and len(group["addresses"]) < GROUP_ADDRESSES:
            group["addresses"].append(address)
        self._noted.set()

    async def record(self) -> None:
        """Write what has been counted. If the store fails, it is kept for the next time."""
        async with self._recording:
            if not self._groups:
                return
            taken, self._groups = self._groups, {}
            total = RefusalCount(count=sum(group["count"] for group in taken.values()))
            try:
                await self._store.record(
                    REFUSALS, REQUESTS_REFUSED, total, RefusalGroups(refusals=list(taken.values()))
                )
            except Unavailable:
                for key, group in taken.items():
                    group["count"] += self._groups[key]["count"] if key in self._groups else 0
                self._groups |= taken
                self._noted.set()
            else:
                logger.info("refused %d requests; see the audit trail", total["count"])

    async def keep_recording(self) -> None:
        """A token bucket: each event moves `due` on by `REFILL_SECONDS`, and it lags the clock by at most a burst."""
        due = monotonic() - BURST_EVENTS * REFILL_SECONDS
        while True:
            await self._noted.wait()
            due = max(due, monotonic() - BURST_EVENTS * REFILL_SECONDS) + REFILL_SECONDS
            await asyncio.sleep(max(GATHER_SECONDS, due - monotonic()))
            self._noted.clear()
            await self.record()
