"""Waiting for a model: for a place under its `max_concurrent`, and for its provider's rate limit to pass."""

import asyncio
import random
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from agentlog import limits
from agentlog.catalog.agents import ModelAgent


class FairQueue:
    """Owners take turns, so one with many calls waiting does not hold up one with few."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[str, OrderedDict[asyncio.Future[None], None]] = OrderedDict()

    def wake_one(self) -> bool:
        """False if nobody is waiting."""
        while self._waiting:
            owner, line = next(iter(self._waiting.items()))
            self._waiting.move_to_end(owner)
            woken = next(iter(line))
            self._leave(owner, woken)
            if not woken.done():
                woken.set_result(None)
                return True
        return False

    def join(self, owner: str) -> asyncio.Future[None]:
        """Cancel the future to leave."""
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, OrderedDict())[woken] = None
        woken.add_done_callback(lambda _: self._leave(owner, woken))
        return woken

    def _leave(self, owner: str, woken: asyncio.Future[None]) -> None:
        if line := self._waiting.get(owner):
            line.pop(woken, None)
            if not line:
                del self._waiting[owner]


class Gate:
    """All of this node's calls to one model agent pass through it."""

    def __init__(self, most: int | None) -> None:
        self._free = most or float("inf")
        self._queued, self._throttled = FairQueue(), FairQueue()

    @asynccontextmanager
    async def place(self, owner: str) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        else:
            woken = self._queued.join(owner)
            try:
                await woken
            except asyncio.CancelledError:
                if woken.done() and not woken.cancelled():  # it was handed a place just as it was stopped
                    self._hand_on()
                raise
        try:
            yield
        finally:
            self._hand_on()

    def _hand_on(self) -> None:
        if not self._queued.wake_one():
            self._free += 1

    def answered(self) -> None:
        """A provider that limits its calls at once now has room for one more."""
        self._throttled.wake_one()

    async def wait_out(self, owner: str, refusals: int, asked: float | None, left: float) -> None:
        """Wait as long as the provider `asked`, and then until another call is answered or a random while has passed.

        That while doubles with each refusal, and leaves half of the seconds that are `left` for the call itself.
        """
        await asyncio.sleep(asked or 0)
        longest = min(0.25 * 2 ** min(refusals, 16), limits.BACKOFF_SECONDS, max(0.25, (left - (asked or 0)) / 2))
        with suppress(TimeoutError):
            async with asyncio.timeout(random.uniform(longest / 2, longest)):
                await self._throttled.join(owner)


class Gates:
    """A gate lasts while a step holds it."""

    def __init__(self) -> None:
        self._gates: WeakValueDictionary[tuple[object, ...], Gate] = WeakValueDictionary()

    def of(self, agent: ModelAgent) -> Gate:
        """An id alone is not enough: an agent of a session may have the name, and so the id, of any other."""
        key = agent.id, agent.base_url, agent.trusted, agent.max_concurrent
        return self._gates.get(key) or self._gates.setdefault(key, Gate(agent.max_concurrent))
