"""Comments that keep a quiet event stream open through proxies, whatever its handler is waiting for."""

import asyncio
from contextlib import suppress
from time import monotonic

from aiohttp import web

HEARTBEAT = b": keep-alive\n\n"


class Heartbeat:
    """A frame does not move the timer, which would cost more than the frame. The timer looks at the time instead."""

    __slots__ = ("_beating", "_quiet_since", "_response", "_seconds", "_timer")

    def __init__(self, response: web.StreamResponse, seconds: float) -> None:
        self._response, self._seconds = response, seconds
        self._quiet_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._beating: asyncio.Task[None] | None = None

    def start(self) -> None:
        """The stream is quiet from now on."""
        self._quiet_since = monotonic()
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._seconds, self._look)

    def hold(self) -> None:
        """A frame is going out, perhaps in slices, and nothing may come between them."""
        self._quiet_since = None

    def stop(self) -> None:
        for pending in (self._timer, self._beating):
            if pending:
                pending.cancel()

    def _look(self) -> None:
        left = self._seconds if self._quiet_since is None else self._quiet_since + self._seconds - monotonic()
        if left <= 0:
            self._beating, left = self._beating or asyncio.create_task(self._beat()), self._seconds
        self._timer = asyncio.get_running_loop().call_later(left, self._look)

    async def _beat(self) -> None:
        with suppress(ConnectionError):
            if self._quiet_since is not None:
                await self._response.write(HEARTBEAT)
        self._beating = None
