"""Partners' authentication: Origin, the app's secret and the rate limit, checked on every request."""

import asyncio
import logging
from binascii import a2b_base64
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from agentlog.catalog.entries import App
from agentlog.errors import Code, Refused, Unavailable
from agentlog.protocol import STATELESS_VERSION, V1_PATH
from agentlog.tracing import note_traceparent
from agentlog.web.mcp.rpc import refusal_response
from agentlog.web.service import Route, Service

logger = logging.getLogger(__name__)


class PartnerAuth:
    def __init__(self, service: Service) -> None:
        self._service, self._runtime = service, service.runtime

    def guard(self, route: Route) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        handler, refuse, takes_bearer = route.handler, route.refusal or _refusal, route.path != V1_PATH

        async def handle(request: web.Request) -> web.StreamResponse:
            note_traceparent(request.headers.get("traceparent"))
            try:
                app = await self._authenticate(request, takes_bearer)
                is_batched = self._runtime.capacity.should_batch(app.id)  # now, since its runs end with the handler
                response = await handler(request, app)
            except Refused as refusal:
                return refuse(request, refusal)
            except Exception:
                logger.exception("a partner's request failed")
                return refuse(request, Unavailable())
            # One commit wakes many handlers. If all of them make their responses before any is sent, each kind of
            # work runs with the processor's caches warm, which saves a tenth of a short call.
            if is_batched:
                await asyncio.sleep(0)
            return response

        return handle

    async def _authenticate(self, request: web.Request, takes_bearer: bool) -> App:
        runtime, headers = self._runtime, request.headers
        await runtime.store.require_available()
        if "Origin" in headers and headers["Origin"].lower() not in runtime.config.server.allowed_origins:
            raise self._refuse(request, Code.ORIGIN_NOT_ALLOWED, None)
        app_id, colon, secret = _credentials(headers.get("Authorization", ""), takes_bearer).partition(":")
        identify, guesses = partial(runtime.catalog.authenticate, app_id, secret), self._service.guesses
        if not colon or not (app := await guesses.check(request, "partner", app_id, secret, identify)):
            raise self._refuse(request, Code.INVALID_CREDENTIALS, app_id if app_id in runtime.catalog.apps else None)
        if barred := runtime.catalog.barred(app):
            raise self._refuse(request, barred, app.id)
        self._service.rates.spend(app, runtime.store.nodes)
        return app

    def _refuse(self, request: web.Request, code: Code, app_id: str | None) -> Refused:
        self._runtime.refusals.note(request.remote, "partner", code, app_id)
        return Refused(code)


def _credentials(header: str, takes_bearer: bool) -> str:
    """`AppID:AppSecret`, or nothing. The Bearer form is for clients that can send only an API key."""
    scheme, _, value = header.partition(" ")
    if takes_bearer and scheme.lower() == "bearer":
        return value.strip() if value.isprintable() else ""
    try:
        return a2b_base64(value.strip(), strict_mode=True).decode() if scheme.lower() == "basic" else ""
    except ValueError:
        return ""


async def wrong_method(request: web.Request) -> web.Response:
    return _refusal(request, Refused(Code.METHOD_NOT_ALLOWED))


def _refusal(request: web.Request, refusal: Refused) -> web.Response:
    return refusal_response(None, refusal, stateless=request.headers.get("MCP-Protocol-Version") == STATELESS_VERSION)
