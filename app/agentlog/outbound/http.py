"""The pooled HTTP clients, and reading and releasing their responses."""

import asyncio
import socket
from collections.abc import Collection
from functools import partial
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver

from agentlog import __version__
from agentlog.outbound.guard import Guard
from agentlog.proxies import Proxies
from agentlog.redaction import conceal

LINGER_SECONDS = 1


class Http:
    """One pool for the config file's addresses and one for all others, so no connection slips past the guard."""

    def __init__(self, allowed_private_hosts: Collection[str], resolver: AbstractResolver | None = None) -> None:
        self._resolver = resolver or aiohttp.ThreadedResolver()
        self._proxies = Proxies()
        for password in self._proxies.passwords:
            conceal(password)
        self.guard = Guard(self._resolver, allowed_private_hosts, self._proxies.endpoints)
        self._sessions: dict[tuple[bool, bool], aiohttp.ClientSession] = {}

    def session(self, trusted: bool, *, writes: bool = False) -> aiohttp.ClientSession:
        """The pool for addresses that the config file gives, if `trusted`, or else the guarded one.

        A write on a connection that its server is just closing has an unknown outcome, and common servers
        close theirs after five idle seconds. So the connections for `writes` are given up sooner.
        """
        if (trusted, writes) not in self._sessions:
            resolver = self._resolver if trusted else self.guard
            middlewares = [] if trusted else [self._guarded]
            if self._proxies.endpoints:
                middlewares.append(partial(self._proxied, trusted))
            self._sessions[trusted, writes] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, resolver=resolver, keepalive_timeout=4 if writes else 15),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),  # each step has its own total deadline
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": f"agentlog/{__version__}"},
                middlewares=middlewares,
            )
        return self._sessions[trusted, writes]

    async def _guarded(self, request: aiohttp.ClientRequest, send: Any) -> aiohttp.ClientResponse:
        self.guard.check_literal(request.url.raw_host or "")
        response: aiohttp.ClientResponse = await send(request)
        return response

    async def _proxied(self, trusted: bool, request: aiohttp.ClientRequest, send: Any) -> aiohttp.ClientResponse:
        proxy = self._proxies.for_url(request.url)
        if not trusted and (proxy or (request.url.raw_host, request.url.port) in self._proxies.endpoints):
            await self._check_destination(request, pin=proxy is not None)
        request.update_proxy(proxy, None, None)
        try:
            response: aiohttp.ClientResponse = await send(request)
        except aiohttp.ClientHttpProxyError as error:
            raise _not_connected(request, f"the proxy answered HTTP {error.status}") from None
        return response

    async def _check_destination(self, request: aiohttp.ClientRequest, *, pin: bool) -> None:
        """A proxy looks the name up again, and could get a private answer. So plain HTTP goes to the address that was
        checked. HTTPS keeps its name, which proxies filter by: a private host has no certificate for that name.
        """
        url = request.url
        if self.guard.allows(url.raw_host or ""):
            return
        try:
            answers = await self.guard.public_addresses(url.raw_host or "", url.port or 0, socket.AF_UNSPEC)
        except OSError:
            why = "its name must resolve here too, or be listed in server.allowed_private_hosts"
            raise _not_connected(request, why) from None
        if pin and not request.is_ssl():
            request.url = url.with_host(min((answer["host"] for answer in answers), key=lambda host: ":" in host))

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


async def read_up_to(response: aiohttp.ClientResponse, most: int) -> bytes:
    body = bytearray()
    while len(body) < most and (chunk := await response.content.read(most - len(body))):
        body += chunk
    return bytes(body)


def release_when_ended(response: aiohttp.ClientResponse, seconds: float = LINGER_SECONDS) -> None:
    """For a response whose last useful byte has been read, and whose body may end a packet later.

    Releasing it before then would close the connection, and the next call would pay for a handshake. aiohttp returns
    the connection to its pool by itself at the body's end, so nobody needs to wait for that.
    If the end has not come after `seconds`, the connection is closed.
    """
    if response.content.is_eof():
        response.release()
    else:
        response.content.on_eof(asyncio.get_running_loop().call_later(seconds, response.release).cancel)


def _not_connected(request: aiohttp.ClientRequest, why: str) -> aiohttp.ClientConnectorError:
    """The error by which every caller knows that nothing was sent."""
    return aiohttp.ClientConnectorError(request.connection_key, OSError(0, why))
