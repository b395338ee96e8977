"""When to try again, and when to give up."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

import aiohttp

from agentlog.client.values import Rejected, Unreachable

T = TypeVar("T")
FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 5.0  # seconds


class TryAgain(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, after: float = 0) -> None:
        super().__init__(reason)
        self.after = after  # the seconds that the server asked us to wait


class RetryPolicy:
    """Exponential backoff with jitter, which gives up after `seconds` without service from the server."""

    def __init__(self, seconds: float, on_retry: Callable[[str, float], object] | None) -> None:
        self._seconds, self._on_retry = seconds, on_retry
        self.reset()

    def reset(self) -> None:
        """Start the time and the backoff afresh, so that a call that is being served never runs out of them."""
        self._deadline = monotonic() + self._seconds
        self._backoff = FIRST_BACKOFF

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeat `attempt` until it succeeds. Raises `Unreachable` when the time is up."""
        while True:
            try:
                return await attempt()
            except aiohttp.ClientSSLError as error:
                raise Rejected("TLS_FAILED", str(error)) from error
            except (TryAgain, aiohttp.ClientError, TimeoutError) as error:
                await self._back_off(error)

    async def _back_off(self, error: Exception) -> None:
        reason = str(error) or type(error).__name__
        if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
            reason = "the connection was lost"
        retry_after = error.after if isinstance(error, TryAgain) else 0
        remaining = self._deadline - monotonic()
        if retry_after >= remaining:
            raise Unreachable(f"gave up: {reason}") from error
        wait = min(remaining, retry_after + self._backoff * random.uniform(0.5, 1))
        self._backoff = min(LONGEST_BACKOFF, self._backoff * 2)
        if self._on_retry:
            self._on_retry(reason, wait)
        await asyncio.sleep(wait)
