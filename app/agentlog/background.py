"""Work that goes on beside the requests, for as long as the engine is open."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from agentlog.errors import Unavailable

logger = logging.getLogger(__name__)


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._done)

    def every(self, seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
        """Do a chore now and at each interval. One that fails is simply due again."""

        async def repeat() -> None:
            while True:
                try:
                    await chore()
                except Unavailable:
                    pass
                except Exception:
                    logger.exception("a background chore failed")
                await asyncio.sleep(seconds)

        self.spawn(repeat())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("a background task failed", exc_info=error)
