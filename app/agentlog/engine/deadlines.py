"""The waits of one run, which a timeout or a stop interrupts.

Each behaves as under `asyncio.timeout`, but they share one timer. Every step has a deadline and almost none reaches
it, so a timer of its own would be a tenth of a short step's cost.
"""

import asyncio
from collections.abc import Coroutine
from math import inf
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")


class _Wait(Struct, eq=False):
    task: asyncio.Task[Any]
    until: float  # by the loop's clock
    grace: float  # how long it may go on after a stop


class Deadlines:
    __slots__ = ("_due", "_loop", "_timer", "_waits")

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waits: dict[_Wait, None] = {}  # in the order in which they began, and without those that have expired
        self._timer: asyncio.TimerHandle | None = None
        self._due = inf  # when the timer fires, which may be before any wait that is left is due

    async def wait(self, work: Coroutine[Any, Any, T], seconds: float | None, grace: float) -> T:
        """Raises `TimeoutError`."""
        task = asyncio.current_task(self._loop)
        assert task
        cancellations = task.cancelling()
        wait = _Wait(task, inf if seconds is None else self._loop.time() + seconds, grace)
        self._waits[wait] = None
        if wait.until < self._due:
            self._set_timer(wait.until)
        try:
            return await work
        except asyncio.CancelledError as error:
            if wait not in self._waits and task.cancelling() <= cancellations + 1:  # nobody else has cancelled it
                raise TimeoutError from error
            raise
        finally:
            if wait not in self._waits:  # it expired, so take back the cancellation
                task.uncancel()
            else:
                del self._waits[wait]
                if not self._waits:
                    self._set_timer(inf)

    def stop(self) -> None:
        """End each wait once its grace has passed."""
        for wait in self._waits:
            wait.until = min(wait.until, self._loop.time() + wait.grace)
        self._reset_timer()

    def _expire(self) -> None:
        moment = max(self._due, self._loop.time())  # a timer may fire a little early
        for wait in sorted((wait for wait in self._waits if wait.until <= moment), key=lambda wait: wait.until):
            del self._waits[wait]
            wait.task.cancel()
        self._reset_timer()

    def _reset_timer(self) -> None:
        self._set_timer(min((wait.until for wait in self._waits), default=inf))

    def _set_timer(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._due, self._timer = due, None if due == inf else self._loop.call_at(due, self._expire)
