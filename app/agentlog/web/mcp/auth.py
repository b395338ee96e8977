"""Partners' authentication: Origin, Basic auth and the rate limit, checked on every request."""

import logging
from binascii import a2b_base64
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from agentlog.catalog.entries import App
from agentlog.errors import Code, Refused, Unavailable
from agentlog.protocol import STATELESS_VERSION
from agentlog.web.mcp.rpc import refusal_response
from agentlog.web.service import Service

logger = logging.getLogger(__name__)


class PartnerAuth:
    def __init__(self, service: Service) -> None:
        self._service, self._runtime = service, service.runtime

    def guard(
        self, handler: Callable[[web.Request, App], Awaitable[web.StreamResponse]]
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                return await handler(request, await self._authenticate(request))
            except Refused as refusal:
                return _refusal(request, refusal)
            except Exception:
                logger.exception("a partner's request failed")
                return _refusal(request, Unavailable())

        return handle

    async def _authenticate(self, request: web.Request) -> App:
        runtime, headers = self._runtime, request.headers
        if not runtime.store.available:
            raise Unavailable
        if "Origin" in headers and headers["Origin"].lower() not in runtime.config.server.allowed_origins:
            raise self._refuse(request, Code.ORIGIN_NOT_ALLOWED, None)
        scheme, _, encoded = headers.get("Authorization", "").partition(" ")
        try:
            app_id, _, secret = a2b_base64(encoded.strip(), strict_mode=True).decode().partition(":")
        except ValueError:
            app_id = secret = ""
        identify, guesses = partial(runtime.catalog.authenticate, app_id, secret), self._service.guesses
        if scheme.lower() != "basic" or not (app := await guesses.check(request, "partner", app_id, secret, identify)):
            raise self._refuse(request, Code.INVALID_CREDENTIALS, app_id if app_id in runtime.catalog.apps else None)
        if barred := runtime.catalog.barred(app):
            raise self._refuse(request, barred, app.id)
        self._service.rates.spend(app, runtime.store.nodes)
        return app

    def _refuse(self, request: web.Request, code: Code, app_id: str | None) -> Refused:
        self._service.runtime.refusals.note(request.remote, "partner", code, app_id)
        return Refused(code)


async def wrong_method(request: web.Request) -> web.Response:
    return _refusal(request, Refused(Code.METHOD_NOT_ALLOWED))


def _refusal(request: web.Request, refusal: Refused) -> web.Response:
    return refusal_response(None, refusal, stateless=request.headers.get("MCP-Protocol-Version") == STATELESS_VERSION)
