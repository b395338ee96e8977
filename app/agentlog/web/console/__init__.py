"""The web console: pages made on the server, from the functions that the APIs call."""

from aiohttp import web

from agentlog.web.console import audit, catalog, erasure, fork, holds, inbox, overview, people, playground, run, search
from agentlog.web.console.auth import ConsoleAuth
from agentlog.web.console.context import PageContext
from agentlog.web.console.static_files import static_files
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError


def routes(service: Service) -> list[Route]:
    auth = ConsoleAuth(service)
    pages = [*auth.pages, ("GET", "/static/{name}", _static, None)]
    for area in (overview, search, run, fork, playground, catalog, inbox, audit, people, holds, erasure):
        pages += area.PAGES
    pages.append(("GET", "/{anything:.*}", _missing, Role.readonly))

    async def home(request: web.Request) -> web.Response:
        return PageContext(service, request).redirect("")

    return [Route("GET", "/", home, "public", summary="Leads to the console"), *(auth.route(*page) for page in pages)]


async def _missing(ctx: PageContext) -> web.Response:
    raise HttpError(404, "there is no such page")


async def _static(ctx: PageContext) -> web.Response:
    file = static_files().get(ctx.request.match_info["name"])
    if file is None:
        raise HttpError(404, "not found")
    headers = {"Cache-Control": "max-age=31536000, immutable" if ctx.param("v") == file.version else "no-store"}
    return web.Response(body=file.body, content_type=file.content_type, charset="utf-8", headers=headers)
