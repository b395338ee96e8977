"""Reading a model's socket less often. Waking for each token costs more than all else that is done with it."""

import asyncio
from functools import partial
from time import monotonic

import aiohttp

from agentlog import limits
from agentlog.outbound.calls import Listener

# Pausing can delay a reply's end by a whole turn, so one that is short, or that arrives in bulk, is read as it comes.
SHORT_SECONDS = 0.05
BULK_BYTES_PER_SECOND = 128 * limits.KIB


class PacedReads:
    __slots__ = ("_began", "_bytes", "_listener", "_response")

    def __init__(self, response: aiohttp.ClientResponse, listener: Listener | None) -> None:
        self._response, self._listener = response, listener
        self._began, self._bytes = 0.0, 0

    def after(self, chunk: bytes) -> None:
        """While the body trickles, leave the socket unread until the listener's next turn."""
        self._began, self._bytes = self._began or monotonic(), self._bytes + len(chunk)
        seconds = monotonic() - self._began
        if not self._listener or seconds < SHORT_SECONDS or self._bytes > seconds * BULK_BYTES_PER_SECOND:
            return
        # Once the body has all arrived, the connection is back in the pool, and the response has none.
        connection = self._response.connection
        transport = connection.transport if connection else None
        if transport and not transport.is_closing() and self._listener.read_later(partial(_resume, transport)):
            transport.pause_reading()


def _resume(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        transport.resume_reading()
