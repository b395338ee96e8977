"""Starting and stopping the server."""

import socket
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from agentlog import limits
from agentlog.errors import UserError
from agentlog.runtime.runtime import Runtime
from agentlog.web.auth import Auth
from agentlog.web.guessing import Guesses
from agentlog.web.routes import all_routes, no_route, spellings
from agentlog.web.service import Route, Service, Settings
from agentlog.web.sse import Streams
from agentlog.web.tokens import Tokens

BACKLOG = 4096
# uvloop accepts one connection from each listening socket in a pass of the loop. With one socket, a busy node would
# leave every app's new connections queued behind one app's burst.
LISTENER_COPIES = 16


@dataclass(frozen=True)
class Server:
    service: Service
    routes: list[Route]
    url: str


@asynccontextmanager
async def serving(runtime: Runtime, settings: Settings) -> AsyncIterator[Server]:
    """Serve until the block ends. Then runs get time to finish, and the rest is left to recovery."""
    tokens = Tokens(runtime, settings.tokens, settings.host)
    service = Service(runtime, tokens, Streams(runtime), Guesses(runtime.refusals))
    application = web.Application(client_max_size=limits.BODY_BYTES + 1)
    auth, routes = Auth(service), all_routes(service)
    for route in routes:
        handler = auth.guard(route)
        for method, path in spellings(route, runtime.config.server.path_prefix):
            application.router.add_route(method, path, handler)
    application.router.add_route("*", "/{anything:.*}", no_route)
    runner = web.AppRunner(
        application,
        access_log=None,
        auto_decompress=False,  # a small body could stand for a huge one, even on its way to being refused
        handler_cancellation=True,
        shutdown_timeout=2,
        keepalive_timeout=limits.IDLE_CONNECTION_SECONDS,
    )
    tls, address_file = _tls(settings), runtime.location.address_file
    with _listening_socket(settings) as listener:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(settings.host, settings.host)
        url = str(URL.build(scheme="https" if tls else "http", host=host, port=listener.getsockname()[1]))
        await runtime.start_serving(url)
        await runner.setup()
        try:
            for _ in range(LISTENER_COPIES):
                await web.SockSite(runner, listener.dup(), ssl_context=tls, backlog=BACKLOG).start()
            address_file.write_text(url)
            yield Server(service, routes, url)
            await runtime.drain()
        finally:
            address_file.unlink(missing_ok=True)
            await service.streams.finish()
            await runner.cleanup()


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise UserError(f"cannot use the TLS certificate and key: {error}") from None
    return context


def _listening_socket(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UserError(f"cannot listen on {settings.host}:{settings.port}: {cause}") from None
    if sys.platform == "linux":  # the kernel drops a client that has stopped reading, whatever it was being sent
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limits.STALLED_READER_SECONDS * 1000)
    return listener
