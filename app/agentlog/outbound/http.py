"""The pooled HTTP clients."""

from collections.abc import Collection
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver

from agentlog import __version__
from agentlog.outbound.guard import Guard


class Http:
    """One pool for the config file's addresses and one for all others, so no connection slips past the guard."""

    def __init__(self, allowed_private_hosts: Collection[str], resolver: AbstractResolver | None = None) -> None:
        self._resolver = resolver or aiohttp.ThreadedResolver()
        self.guard = Guard(self._resolver, allowed_private_hosts)
        self._sessions: dict[tuple[bool, bool], aiohttp.ClientSession] = {}

    def session(self, trusted: bool, *, writes: bool = False) -> aiohttp.ClientSession:
        """A write on a connection that its server is just closing has an unknown outcome, and common servers
        close theirs after five idle seconds. So the connections for `writes` are given up sooner.
        """
        if (trusted, writes) not in self._sessions:
            resolver = self._resolver if trusted else self.guard
            self._sessions[trusted, writes] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, resolver=resolver, keepalive_timeout=4 if writes else 15),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),  # each step has its own total deadline
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": f"agentlog/{__version__}"},
                middlewares=() if trusted else (self._guarded,),
            )
        return self._sessions[trusted, writes]

    async def _guarded(self, request: aiohttp.ClientRequest, send: Any) -> aiohttp.ClientResponse:
        self.guard.check_literal(request.url.raw_host or "")
        response: aiohttp.ClientResponse = await send(request)
        return response

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()
