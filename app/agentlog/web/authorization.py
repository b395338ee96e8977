"""Authorizing an app at a hub, in a person's browser: the start page, and the provider's callback."""

import asyncio
import logging
from hashlib import sha256
from html import escape

from aiohttp import web
from yarl import URL

from agentlog import limits
from agentlog.catalog.entries import App, Hub
from agentlog.catalog.fields import origin
from agentlog.hubs.authorization import CALLBACK_PATH, START_PATH, Spent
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
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>
body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 34rem; margin: 12vh auto; padding: 0 1rem }}
h1, p, dd {{ overflow-wrap: anywhere }}
dl {{ display: grid; grid-template-columns: auto 1fr; gap: .25rem 1.5rem }}
dd {{ margin: 0; font-weight: 600 }}
button {{ font: inherit; padding: .5rem 1.5rem; cursor: pointer }}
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


def _spent() -> web.Response:
    text = "It has expired, was already used, or was begun in another browser. Ask the application for a new one."
    return _page(400, "This link no longer works", text)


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
            return _spent()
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
            return _spent()
        app, hub = found
        self._service.rates.spend(app, self._runtime.store.nodes)
        try:
            redirect = await self._authorization.start(app, hub)
        except CallFailed as error:
            return _failed(502, hub.id, error)
        response = web.Response(status=303, headers={**HEADERS, "Location": redirect.url})
        back = URL(self._authorization.redirect_uri(hub.id))
        response.set_cookie(
            _cookie_name(redirect.state),
            redirect.cookie,
            max_age=limits.TICKET_SECONDS,
            path=back.raw_path,
            secure=back.scheme == "https",
            httponly=True,
            samesite="Lax",
        )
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
        except Spent:
            return _spent()
        except CallFailed as error:
            response = _failed(400, hub_id, error)
        else:
            response = _page(
                200, f"{_named(hub)} is connected", f"You can close this page and return to {_named(app)}."
            )
        response.del_cookie(cookie, path=URL(self._authorization.redirect_uri(hub_id)).raw_path)
        return response

    def _from_own_page(self, request: web.Request) -> bool:
        """A CSRF check. Without it, a ticket's holder could make a browser authorize an app that its user never saw."""
        if site := request.headers.get("Sec-Fetch-Site"):
            return site == "same-origin"
        return request.headers.get("Origin") in (None, origin(self._runtime.public_url))


def routes(service: Service) -> list[Route]:
    pages = AuthorizationPages(service)
    return [
        Route("GET", START_PATH, pages.show, "public", summary="Show whom an authorization ticket is for."),
        Route("POST", START_PATH, pages.start, "public", summary="Go on to the hub's provider."),
        Route("GET", CALLBACK_PATH + "/{hub}", pages.finish, "public", summary="Come back from the hub's provider."),
    ]
