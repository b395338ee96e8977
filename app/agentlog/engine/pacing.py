"""The tick that a node's streams share.

Streams that have something waiting take their turn in groups, one group at a time. A group's fragments share a commit,
and no pass of the event loop holds more than one group's work, so other requests never wait behind all the streams.
When a round takes longer than `INTERVAL`, turns simply come later, and each fragment holds more text.
"""

import asyncio
import logging
from collections import deque
from contextvars import Context
from time import monotonic
from typing import NamedTuple, Protocol

from agentlog.log.store import Store

logger = logging.getLogger(__name__)

INTERVAL = 0.22  # with its commit, text is then at most 250 ms behind the model
GROUP_SIZE = 64
BUSY_STREAMS = 8  # fewer cost little however often they are read, and their ends should not wait for a turn


class Paced(Protocol):
    def begin_turn(self) -> None:
        """Read what has arrived."""

    def end_turn(self) -> bool:
        """Record it. True if another turn is needed."""


class Group(NamedTuple):
    due: float
    streams: list[Paced]


class Pacer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._groups: deque[Group] = deque()
        self._streams = 0  # that have a turn coming, or are having it
        self._ticking: asyncio.Task[None] | None = None

    @property
    def lag(self) -> float:
        """Seconds by which the next turn is overdue."""
        return max(0, monotonic() - self._groups[0].due) if self._groups else 0

    @property
    def is_busy(self) -> bool:
        return self._streams >= BUSY_STREAMS

    def schedule(self, stream: Paced) -> None:
        """Give the stream one turn, within `INTERVAL` if the node keeps up."""
        self._streams += 1
        self._enqueue([stream], monotonic() + INTERVAL)
        self._ticking = self._ticking or asyncio.create_task(self._tick(), context=Context())

    async def close(self) -> None:
        if self._ticking:
            self._ticking.cancel()
            await asyncio.wait([self._ticking])

    def _enqueue(self, streams: list[Paced], due: float) -> None:
        """Streams that have had a turn stay together: any that filled another group would be served twice a round."""
        if self._groups and len(self._groups[-1].streams) + len(streams) <= GROUP_SIZE:
            self._groups[-1].streams.extend(streams)
        else:
            self._groups.append(Group(due, streams))

    async def _tick(self) -> None:
        try:
            while self._groups:
                await asyncio.sleep(self._groups[0].due - monotonic())
                if self._store.lag > INTERVAL:  # more fragments would only lengthen its queue
                    await self._store.flush()
                await self._serve(self._groups.popleft().streams)
        finally:
            self._ticking = None

    async def _serve(self, streams: list[Paced]) -> None:
        began = monotonic()
        for stream in streams:
            stream.begin_turn()
        for _ in range(3):  # passes of the loop: the sockets are polled, their readers are woken, and they parse
            await asyncio.sleep(0)
        again = []
        for stream in streams:
            try:
                if stream.end_turn():
                    again.append(stream)
            except Exception:  # the tick is everyone's, so it must go on
                logger.exception("a fragment could not be recorded")
                stream.begin_turn()
        self._streams -= len(streams) - len(again)
        if again:
            self._enqueue(again, began + INTERVAL)
