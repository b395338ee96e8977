"""Gives results to the code one at a time, each once the code has reacted to the one before.

The record has the order of results, but not how many turns of the loop lay between them. So that must decide
nothing, such as who wins a race, and a live run passes through here as its replay does.
"""

import asyncio
from collections import deque

SETTLE_TICKS = 8  # turns of the loop in which code reacts to one result before it is given the next


class Turnstile:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ticks_left = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def is_closed(self) -> bool:
        return self._ticks_left > 0

    def close(self) -> None:
        """The code is at work. The turnstile opens by itself, `SETTLE_TICKS` after the last such sign."""
        if not self._ticks_left:
            self._loop.call_soon(self._tick)
        self._ticks_left = SETTLE_TICKS

    async def wait(self) -> None:
        if self._ticks_left:
            self._waiting.append(turn := self._loop.create_future())
            await turn

    def _tick(self) -> None:
        self._ticks_left -= 1
        if self._ticks_left:
            self._loop.call_soon(self._tick)
        while self._waiting and not self._ticks_left:
            if not (turn := self._waiting.popleft()).cancelled():
                turn.set_result(None)
                self.close()
