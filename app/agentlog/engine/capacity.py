"""A node's room for runs and for their text, and whose work gives way when that runs short.

While there is room, nobody is held back. When there is not, only owners that have a large share are: their new runs
are refused, and their steps wait. A run that was accepted never fails for lack of room.
"""

import asyncio
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from time import monotonic
from typing import Literal

from msgspec import Struct

from agentlog import limits
from agentlog.engine.pacing import Pacer
from agentlog.errors import Code, Refused, Unavailable
from agentlog.log.store import Store
from agentlog.projections.record import Record

RESERVED_SHARE = 0.1  # of `LIVE_RUNS`, for owners with few runs
RETRY_SECONDS = 2, 8  # chosen at random, so that those who were refused together do not return together
LAG_POLL_SECONDS = 0.1
REVIEW_SECONDS, WOKEN_AT_ONCE = 0.01, 64
BATCHING_MIN_RUNS = 8  # of one owner; so many calls are likely to share a pass of the event loop
LARGE_CHARS = 32 * limits.KIB
BURST_CHARS = 2 * limits.MIB  # hashing and encoding this much takes about 20 ms

Shortage = Literal["lag", "runs", "text"]


@dataclass(slots=True, eq=False)
class Use:
    """What one owner has on this node."""

    runs: int = 0
    chars: int = 0
    starting: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(limits.STARTING_RUNS))
    burst_chars: int = 0  # of its large messages, since it last waited for the store
    burst_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Holding(Struct, eq=False):
    """The text that one run, or one response on its way out, keeps in memory."""

    use: Use
    chars: int = 0
    prompt_chars: int = 0  # the part that a run has before its first step
    is_response: bool = False


class Capacity:
    def __init__(self, store: Store, text_chars: int) -> None:
        self._store, self._text_chars = store, text_chars
        self.pacer = Pacer(store)
        self.runs = self.chars = 0
        self.last_write_at = math.inf  # by the monotonic clock: the node is stopping, and would cut a later one short
        self.refused: dict[Shortage, int] = {"lag": 0, "runs": 0, "text": 0}
        self._uses: dict[str, Use] = {}  # owners are apps and tokens, so there are only so many
        self._active = 0  # owners that have a run
        self._holdings: dict[Holding, None] = {}  # oldest first
        self._waiting: dict[Holding, asyncio.Event] = {}
        self._largest: Holding | None = None  # as of the last review
        self._review_due = False

    @property
    def lag(self) -> float:
        """Seconds by which the node is behind with its streams or its commits."""
        return max(self.pacer.lag, self._store.lag)

    @property
    def full(self) -> bool:
        return self.runs >= limits.LIVE_RUNS

    def use(self, owner: str) -> Use:
        return self._uses.get(owner) or self._uses.setdefault(owner, Use())

    def should_batch(self, owner: str) -> bool:
        """Whether to batch this owner's lookups and responses. With few runs, that only adds passes of the loop."""
        return self.use(owner).runs >= BATCHING_MIN_RUNS

    # Runs

    async def outwait_lag(self, use: Use, deadline: float) -> None:
        """A burst or one slow commit puts a node behind only for a moment, which is no reason to refuse."""
        while self._shortage(use) == "lag" and monotonic() < deadline:
            await asyncio.sleep(LAG_POLL_SECONDS)

    def require_room(self, owner: str) -> None:
        """Raises `Refused` unless this owner may start another run now."""
        if self.full:
            raise Unavailable
        if shortage := self._shortage(self.use(owner)):
            self.refused[shortage] += 1
            raise Refused(Code.RATE_LIMITED, retry_after=random.randint(*RETRY_SECONDS))

    def _shortage(self, use: Use) -> Shortage | None:
        if self._lacks_text_room(use):
            return "text"
        if use.runs < limits.FEW_RUNS:
            return None
        if self.runs >= limits.LIVE_RUNS * (1 - RESERVED_SHARE):
            return "runs"
        return "lag" if self.lag > limits.LAG_SECONDS and self._is_large_share(use.runs, self.runs) else None

    def _is_large_share(self, part: int, whole: int) -> bool:
        """Half of an equal share. If only the very largest gave way, two owners would overtake each other for ever."""
        return part * 2 * max(1, self._active) >= whole

    def add_run(self, record: Record) -> Holding:
        holding = self._open(record.origin.owner)
        holding.prompt_chars = len(record.accepted.payload["text"])
        self.hold(holding, holding.prompt_chars + record.reply_chars)
        self._active += not holding.use.runs
        holding.use.runs += 1
        self.runs += 1
        return holding

    def remove_run(self, holding: Holding) -> None:
        self.runs -= 1
        holding.use.runs -= 1
        self._active -= not holding.use.runs
        self._close(holding)

    # Text

    def hold(self, holding: Holding, chars: int) -> None:
        """Count more text or, with a negative number, less."""
        if holding in self._holdings:  # a dropped run's steps unwind after it has been removed
            holding.chars += chars
            holding.use.chars += chars
            self.chars += chars
            self._review_soon()

    @contextmanager
    def sending(self, owner: str, chars: int) -> Iterator[None]:
        """Count a response against its run's owner for as long as its client takes to read it."""
        holding = self._open(owner)
        holding.is_response = True
        self.hold(holding, chars)
        try:
            yield
        finally:
            self._close(holding)

    def must_wait(self, holding: Holding, chars: int) -> bool:
        return chars > LARGE_CHARS or self._lacks_text_room(holding.use)

    async def wait_for_room(self, holding: Holding, chars: int) -> None:
        """Return when a step may build a message of this size. The caller must `hold` it before it awaits again.

        The largest run never waits, so some run always reaches its end and makes room.
        """
        while True:
            if chars > LARGE_CHARS:
                await self._limit_burst(holding.use, chars)
            if not self._lacks_text_room(holding.use) or holding is self._largest:
                return
            woken = self._waiting.setdefault(holding, asyncio.Event())
            self._review_soon()
            await woken.wait()

    async def _limit_burst(self, use: Use, chars: int) -> None:
        """Spread large steps over passes of the loop and over commits, since a commit copies its text several times."""
        async with use.burst_lock:
            if use.burst_chars >= BURST_CHARS:
                await asyncio.sleep(0)
                await self._store.flush()
                use.burst_chars = 0
            use.burst_chars += chars

    def _lacks_text_room(self, use: Use) -> bool:
        return self.chars >= self._text_chars and self._is_large_share(use.chars, self._text_chars)

    def _open(self, owner: str) -> Holding:
        holding = Holding(self.use(owner))
        self._holdings[holding] = None
        return holding

    def _close(self, holding: Holding) -> None:
        self.hold(holding, -holding.chars)
        del self._holdings[holding]
        self._waiting.pop(holding, None)

    def _review_soon(self) -> None:
        if self._waiting and not self._review_due:
            self._review_due = True
            asyncio.get_running_loop().call_later(REVIEW_SECONDS, self._review)

    def _rank(self, holding: Holding) -> tuple[int, bool]:
        """Prompts do not count, or the largest could be a turn that is queued behind one that waits for room."""
        return holding.chars - holding.prompt_chars, holding in self._waiting

    def _largest_run(self) -> Holding | None:
        """An owner whose largest holding is a response waits for its own client, which no other owner should do."""
        largest = max(self._holdings, key=self._rank, default=None)
        if largest and largest.is_response:
            by_owner = {holding.use: holding for holding in sorted(self._holdings, key=self._rank)}
            return max((each for each in by_owner.values() if not each.is_response), key=self._rank, default=None)
        return largest

    def _review(self) -> None:
        """Wake some of those that may go on. It looks at every holding, so it is not done at each change."""
        self._review_due = False
        self._largest = self._largest_run()
        free = (h for h in self._waiting if h is self._largest or not self._lacks_text_room(h.use))
        for holding in list(islice(free, WOKEN_AT_ONCE)):
            self._waiting.pop(holding).set()
            self._review_soon()
