"""Authentication and roles for every route, and the team and admin APIs' errors."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from agentlog.audit.chain import Tampered
from agentlog.catalog.problems import Invalid
from agentlog.errors import Code, NotDecided, Refused
from agentlog.tracing import note_traceparent
from agentlog.web.guessing import TOKENS
from agentlog.web.mcp.auth import PartnerAuth
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role, bearer_token
from agentlog.web.wire import BadJson, HttpError, json_response

logger = logging.getLogger(__name__)
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def require_role(service: Service, request: web.Request, caller: Caller, role: Role, api: str = "team") -> None:
    if caller.role < role:
        service.runtime.refusals.note(request.remote, api, "forbidden", caller.name)
        raise HttpError(403, "forbidden", required_role=role.name)


class Auth:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._partner = PartnerAuth(service)

    def guard(self, route: Route) -> Handler:
        if route.auth == "partner":
            return self._partner.guard(route)

        async def handle(request: web.Request) -> web.StreamResponse:
            note_traceparent(request.headers.get("traceparent"))
            try:
                if route.auth in ("public", "console"):
                    return await route.handler(request)
                return await route.handler(request, await self._authenticate(request, route))
            except web.HTTPException:
                raise
            except Exception as error:
                failure = as_http_error(error)
                return json_response(failure.body, failure.status, failure.headers)

        return handle

    async def _authenticate(self, request: web.Request, route: Route) -> Caller:
        assert route.role, "a route behind a token needs a role"
        await self._service.runtime.store.require_available()  # first, since it may bring news of a revoked token
        identify = partial(self._service.tokens.identify, request, open_mode=route.auth == "team")
        caller = await self._service.guesses.check(request, route.auth, TOKENS, bearer_token(request), identify)
        if caller is None:
            self._service.runtime.refusals.note(request.remote, route.auth, "unauthorized")
            raise HttpError(401, "unauthorized", {"WWW-Authenticate": "Bearer"})
        require_role(self._service, request, caller, route.role, route.auth)
        return caller


def as_http_error(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, Invalid):
        return HttpError(400, str(error))
    if isinstance(error, Tampered):
        return HttpError(409, f"the record does not verify: {error}")
    if isinstance(error, NotDecided):
        return HttpError(error.http_status, str(error))
    if isinstance(error, BadJson):
        return HttpError(400, f"invalid json: {error.cause}")
    if isinstance(error, Refused):
        status = error.http_status or (409 if error.code == Code.IDEMPOTENCY_CONFLICT else 400)
        headers = {"Retry-After": str(error.retry_after)} if error.retry_after else None
        return HttpError(status, error.code.description, headers, code=error.code)
    logger.error("a request failed", exc_info=error)
    return HttpError(500, "adapter error", detail="internal error")
