"""The web console: pages made on the server, from the functions that the APIs call."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from aiohttp import web

from agentlog.web.console import audit, catalog, overview, playground, run, search
from agentlog.web.console.auth import ConsoleAuth
from agentlog.web.console.context import PageContext
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError

_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


def routes(service: Service) -> list[Route]:
    auth = ConsoleAuth(service)
    pages = [*auth.pages, ("GET", "/static/{name}", _static, None)]
    for area in (overview, search, run, playground, catalog, audit):
        pages += area.PAGES
    pages.append(("GET", "/{anything:.*}", _missing, Role.readonly))

    async def home(request: web.Request) -> web.Response:
        return PageContext(service, request).redirect("")

    return [Route("GET", "/", home, "public", summary="Leads to the console"), *(auth.route(*page) for page in pages)]


async def _missing(ctx: PageContext) -> web.Response:
    raise HttpError(404, "there is no such page")


async def _static(ctx: PageContext) -> web.Response:
    name = ctx.request.match_info["name"]
    if name not in _STATIC:
        raise HttpError(404, "not found")
    body, etag = _file(name)
    headers = {"ETag": etag, "Cache-Control": "no-cache"}
    if ctx.request.headers.get("If-None-Match") == etag:
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=_STATIC[name], charset="utf-8", headers=headers)


@cache
def _file(name: str) -> tuple[bytes, str]:
    body = (Path(__file__).with_name("static") / name).read_bytes()
    return body, f'"{sha256(body).hexdigest()[:16]}"'
