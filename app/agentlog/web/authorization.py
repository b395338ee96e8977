"""Authorizing an app at a hub, in a person's browser: the start page, and the provider's callback."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from hashlib import sha256
from html import escape

from aiohttp import web
from yarl import URL

from agentlog import limits
from agentlog.catalog.entries import App, Hub
from agentlog.catalog.fields import origin
from agentlog.errors import Refused
from agentlog.hubs.authorization import CALLBACK_PATH, START_PATH, InvalidTrip
from agentlog.outbound.calls import CallFailed
from agentlog.redaction import redact
from agentlog.web.service import Route, Service

logger = logging.getLogger(__name__)

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address holds a ticket or a code
    "X-Content-Type-Options": "nosniff",
}
RECEIPT_COOKIE = "agentlog-connected"  # so that going back or reloading after a success shows that success
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>
body {{ margin: 0; padding: 12vh 1rem 1rem; font: 1rem/1.5 system-ui, sans-serif; overflow-wrap: anywhere }}
body {{ background: light-dark(#f6f7f8, #0f1214); color: light-dark(#182026, #e4e9ec) }}
main {{ max-width: 30rem; margin: auto; padding: 1.5rem 1.75rem; background: light-dark(#fff, #171b1e) }}
main {{ border: 1px solid light-dark(#e2e6e9, #2a3136); border-radius: 10px }}
h1 {{ margin: 0; font-size: 1.35rem }}
p {{ margin: .5rem 0 0 }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: .25rem 1.5rem; margin: 1.25rem 0 }}
dd {{ margin: 0; font-weight: 600 }}
button {{ padding: .5rem 1.25rem; border: 0; border-radius: 6px; font: inherit; cursor: pointer }}
button {{ background: light-dark(#0b7468, #4fcdbb); color: light-dark(#fff, #06231f) }}
</style>
<main>
<h1>{title}</h1>
<p>{text}</p>
{form}
</main>
</html>"""
FORM = """<dl><dt>Application</dt><dd>{}</dd><dt>Company</dt><dd>{}</dd><dt>System</dt><dd>{}</dd></dl>
<form method="post"><button>Continue to sign in</button></form>"""


def _page(status: int, title: str, text: str, form: str = "") -> web.Response:
    html = PAGE.format(title=escape(title), text=escape(text), form=form)
    return web.Response(status=status, text=html, content_type="text/html", headers=HEADERS)


def _connected(app: App, hub: Hub) -> web.Response:
    return _page(200, f"{_named(hub)} is connected", f"You can close this page and return to {_named(app)}.")


def _refused(refusal: Refused) -> web.Response:
    """A rate limit, or a store that is down."""
    seconds = refusal.retry_after or 1
    text = (
        f"{refusal.code.description} Wait {'a moment' if seconds < 5 else f'{seconds} seconds'}, and reload this page."
    )
    response = _page(refusal.http_status or 503, "Try again shortly", text)
    response.headers["Retry-After"] = str(seconds)
    return response


def _failed(status: int, hub_id: str, error: CallFailed) -> web.Response:
    logger.warning("authorization at hub %s failed: %s", hub_id, error)
    text = f"Nothing was granted. You can open the link again. The cause: {redact(str(error))}"
    return _page(status, "Authorization failed", text.encode(errors="replace").decode())


def _cookie_name(state: str) -> str:
    """One cookie for each authorization, so that a browser can have several under way."""
    return f"agentlog-trip-{sha256(state.encode(errors='replace')).hexdigest()[:16]}"


def _named(entry: App | Hub) -> str:
    return entry.name or entry.id


class AuthorizationPages:
    def __init__(self, service: Service) -> None:
        self._service, self._runtime, self._authorization = service, service.runtime, service.runtime.hubs.authorization

    async def show(self, request: web.Request) -> web.Response:
        """It changes nothing, so a link preview or a mail scanner does no harm."""
        if not (found := await self._authorization.tickets.read(request.query.get("ticket", ""))):
            return await self._spent(request)
        app, hub = found
        company = self._runtime.catalog.companies[app.company]
        text = (
            "This application's agents will act in this system with your account, and may change things there "
            "without asking again. Continue only if you trust it, and expected this request."
        )
        form = FORM.format(*map(escape, (_named(app), company.name or company.id, _named(hub))))
        return _page(200, f"Connect {_named(hub)}", text, form)

    async def start(self, request: web.Request) -> web.Response:
        if not self._from_own_page(request):
            return _page(403, "This request came from another site", "Open the link that you were given instead.")
        if not (found := await self._authorization.tickets.read(request.query.get("ticket", ""))):
            return await self._spent(request)
        app, hub = found
        self._service.rates.spend(app, self._runtime.store.nodes)
        try:
            redirect = await self._authorization.start(app, hub)
        except CallFailed as error:
            return _failed(502, hub.id, error)
        response = web.Response(status=303, headers={**HEADERS, "Location": redirect.url})
        path = URL(self._authorization.redirect_uri(hub.id)).raw_path
        self._set_cookie(response, _cookie_name(redirect.state), redirect.cookie, path, limits.TICKET_SECONDS)
        return response

    async def finish(self, request: web.Request) -> web.Response:
        return await asyncio.shield(self._finish(request))  # a code works once, so its exchange must not be cut

    async def _finish(self, request: web.Request) -> web.Response:
        hub_id, state = request.match_info["hub"], request.query.get("state", "")
        cookie = _cookie_name(state)
        try:
            app, hub = await self._authorization.finish(
                hub_id, state, request.cookies.get(cookie, ""), request.rel_url.raw_query_string.replace("?", "%3F")
            )
        except InvalidTrip:
            return await self._spent(request)
        except CallFailed as error:
            response = _failed(400, hub_id, error)
        else:
            response, path = _connected(app, hub), URL(self._runtime.public_url + START_PATH).parent.raw_path
            self._set_cookie(response, RECEIPT_COOKIE, self._authorization.receipt(app, hub, state), path)
        response.del_cookie(cookie, path=URL(self._authorization.redirect_uri(hub_id)).raw_path)
        return response

    async def _spent(self, request: web.Request) -> web.Response:
        receipt = request.cookies.get(RECEIPT_COOKIE, "")
        state, ticket = request.query.get("state", ""), request.query.get("ticket", "")
        if found := await self._authorization.read_receipt(receipt, state=state, ticket=ticket):
            return _connected(*found)
        text = "It has expired, was already used, or was begun in another browser. Ask the application for a new one."
        return _page(400, "This link no longer works", text)

    def _set_cookie(self, response: web.Response, name: str, value: str, path: str, seconds: int | None = None) -> None:
        secure = self._runtime.public_url.startswith("https:")
        response.set_cookie(name, value, max_age=seconds, path=path, secure=secure, httponly=True, samesite="Lax")

    def _from_own_page(self, request: web.Request) -> bool:
        """A CSRF check. Without it, a ticket's holder could make a browser authorize an app that its user never saw."""
        if site := request.headers.get("Sec-Fetch-Site"):
            return site == "same-origin"
        return request.headers.get("Origin") in (None, origin(self._runtime.public_url))


def _route(method: str, path: str, page: Callable[[web.Request], Awaitable[web.Response]], summary: str) -> Route:
    async def handle(request: web.Request) -> web.Response:
        try:
            return await page(request)
        except Refused as refusal:
            return _refused(refusal)

    return Route(method, path, handle, "public", summary=summary)


def routes(service: Service) -> list[Route]:
    pages = AuthorizationPages(service)
    return [
        _route("GET", START_PATH, pages.show, "Show whom an authorization ticket is for."),
        _route("POST", START_PATH, pages.start, "Go on to the hub's provider."),
        _route("GET", CALLBACK_PATH + "/{hub}", pages.finish, "Come back from the hub's provider."),
    ]
