"""The audit trail's page."""

from aiohttp import web

from agentlog.web.admin.trail import SOURCES, read_trail, trail_entry
from agentlog.web.console.auth import Page
from agentlog.web.console.catalog import NOUNS
from agentlog.web.console.context import PageContext
from agentlog.web.tokens import Role

PAGE_EVENTS = 50


async def audit(ctx: PageContext) -> web.Response:
    query = {"source": ctx.param("source") or None, "cursor": ctx.param("cursor") or None, "limit": PAGE_EVENTS}
    events, cursor = await read_trail(ctx.service, query)
    return ctx.render(
        "audit",
        rows=[(event.at, trail_entry(event, ctx.service.runtime.catalog)) for event in events],
        older=cursor,
        sources=SOURCES,
        nouns=NOUNS,
    )


PAGES: list[Page] = [("GET", "/audit", audit, Role.operator)]
