"""Who is waiting for which stream. A commit's events are handed over in memory, so following costs no read."""

import asyncio
from collections.abc import Callable

from agentlog.log.event import AnyEvent

MOST_HELD = 256  # events that can wait, before their reader is woken all the same

CanWait = Callable[[AnyEvent], bool]


class Subscription:
    """One wait for the events after a `seq`. `woken` gives them, or nothing if they must be read from the store."""

    __slots__ = ("_can_wait", "_events", "_next_seq", "woken")

    def __init__(self, after: int, can_wait: CanWait | None) -> None:
        self.woken: asyncio.Future[list[AnyEvent]] = asyncio.get_running_loop().create_future()
        self._next_seq, self._can_wait = after + 1, can_wait
        self._events: list[AnyEvent] = []

    def hear(self, events: list[AnyEvent]) -> None:
        if self.woken.done():  # its reader has yet to run, and will find these in the store
            return
        if not events or events[0].seq != self._next_seq:
            self.woken.set_result([])
            return
        self._events += events
        self._next_seq += len(events)
        if not (self._can_wait and len(self._events) < MOST_HELD and all(map(self._can_wait, events))):
            self.woken.set_result(self._events)


class Subscriptions(dict[str, set[Subscription]]):
    """By stream."""

    def open(self, stream: str, after: int, can_wait: CanWait | None) -> Subscription:
        subscription = Subscription(after, can_wait)
        self.setdefault(stream, set()).add(subscription)
        return subscription

    def close(self, stream: str, subscription: Subscription) -> None:
        self[stream].remove(subscription)
        if not self[stream]:
            del self[stream]
