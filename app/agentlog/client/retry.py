"""When to try again, and when to give up."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

import aiohttp

from agentlog.client.values import Rejected, Unreachable

T = TypeVar("T")
FIRST_WAIT, LONGEST_WAIT = 0.1, 5.0


class TryAgain(Exception):
    def __init__(self, reason: str, after: float = 0) -> None:
        super().__init__(reason)
        self.after = after  # the least wait, in seconds


class RetryPolicy:
    """It runs out after some time in which the server has not served. A call that is running never uses it up."""

    def __init__(self, seconds: float, on_retry: Callable[[str, float], object] | None) -> None:
        self._seconds, self._on_retry = seconds, on_retry
        self.renew()

    def renew(self) -> None:
        self._ends, self._wait = monotonic() + self._seconds, FIRST_WAIT

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except aiohttp.ClientSSLError as error:
                raise Rejected("TLS_FAILED", str(error)) from error
            except (TryAgain, aiohttp.ClientError, TimeoutError) as error:
                await self._pause(error)

    async def _pause(self, error: Exception) -> None:
        reason, least = str(error) or type(error).__name__, error.after if isinstance(error, TryAgain) else 0
        if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
            reason = "the connection was lost"
        if least >= (left := self._ends - monotonic()):
            raise Unreachable(f"gave up: {reason}") from error
        wait = min(left, least + self._wait * random.uniform(0.5, 1))
        self._wait = min(LONGEST_WAIT, self._wait * 2)
        if self._on_retry:
            self._on_retry(reason, wait)
        await asyncio.sleep(wait)
