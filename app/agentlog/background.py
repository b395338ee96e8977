"""Tasks that go on beside the requests, for as long as the runtime is open."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar

from agentlog.errors import NotDecided, Refused, Unavailable, UserError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Job = Callable[[], Awaitable[object]]

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 60.0  # seconds before a failed job is restarted


def every(seconds: float, chore: Job) -> Job:
    """A job that does the chore now and after each interval. While the store is unavailable, it skips its turns."""

    async def repeat() -> None:
        while True:
            with suppress(Unavailable):
                await chore()
            await asyncio.sleep(seconds)

    return repeat


async def retry_while_unavailable(work: Callable[[], Awaitable[T]], give_up: Callable[[], bool] = lambda: False) -> T:
    """Repeat the work until the store takes it. `give_up` is asked after each failure."""
    while True:
        try:
            return await work()
        except Unavailable:
            if give_up():
                raise
        await asyncio.sleep(FIRST_PAUSE)


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def supervise(self, name: str, job: Job) -> None:
        """Run a job until it returns. Whenever it raises, log why and call it again, after a pause that doubles."""
        self.spawn(_restarting(name, job))

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Do something once. A failure is logged."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._done)

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for work that goes on if its caller is cancelled, and stops only with the runtime."""
        task = asyncio.create_task(work)

        async def own() -> None:
            with suppress(UserError, NotDecided, Refused):  # these are for the caller to report
                await task

        self.spawn(own())
        return await asyncio.shield(task)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Unavailable):  # no fault of the task's, and the store has logged the cause
            logger.warning("a background task cannot reach the store")
        elif error:
            logger.error("a background task failed", exc_info=error)


async def _restarting(name: str, job: Job) -> None:
    pause = FIRST_PAUSE
    while True:
        began = monotonic()
        try:
            await job()
            return
        except Exception as error:
            if monotonic() - began > LONGEST_PAUSE:  # it worked for a good while, so this is a new fault
                pause = FIRST_PAUSE
            if isinstance(error, Unavailable):
                logger.warning("the job %r cannot reach the store, and restarts in %g s", name, pause)
            else:
                logger.exception("the job %r failed, and restarts in %g s", name, pause)
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
