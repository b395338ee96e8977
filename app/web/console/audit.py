"""The audit trail's page."""

from aiohttp import web

from app.web.access import Role
from app.web.admin.trail import SOURCES, read_trail, trail_entry
from app.web.console.catalog import NOUNS
from app.web.console.door import Page
from app.web.console.visit import Visit

PAGE_EVENTS = 50


async def audit(visit: Visit) -> web.Response:
    query = {"source": visit.asked("source") or None, "cursor": visit.asked("cursor") or None, "limit": PAGE_EVENTS}
    events, cursor = await read_trail(visit.service, query)
    return visit.page(
        "audit", rows=[(event.at, trail_entry(event)) for event in events], older=cursor, sources=SOURCES, nouns=NOUNS
    )


PAGES: list[Page] = [("GET", "/audit", audit, Role.operator)]
