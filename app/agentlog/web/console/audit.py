"""The audit trail's page."""

from datetime import date, timedelta

from aiohttp import web

from agentlog.catalog.entries import NOUNS
from agentlog.catalog.problems import Invalid, Problem
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.web.admin.trail import SOURCES, read_trail, trail_entry
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext, problems_of
from agentlog.web.tokens import PERSON, Role

PAGE_EVENTS = 50
FILTERS = ("actor", "entry", "run", "since", "until")


async def audit(ctx: PageContext) -> web.Response:
    events: list[AnyEvent] = []
    cursor, problems = None, {}
    try:
        events, cursor = await read_trail(ctx.service, _query(ctx))
    except Invalid as error:
        problems = problems_of(error, FILTERS)
    return ctx.render(
        "audit",
        400 if problems else 200,
        rows=[(event.at, trail_entry(event, ctx.service.runtime.catalog)) for event in events],
        older=cursor,
        sources=SOURCES,
        nouns=NOUNS,
        problems=problems,
        is_filtered=any(map(ctx.param, FILTERS)),
    )


def _query(ctx: PageContext) -> Json:
    """The page takes a person by their name alone, and its last day is included."""
    query: Json = {name: ctx.param(name) or None for name in (*FILTERS, "source", "cursor")} | {"limit": PAGE_EVENTS}
    if query["actor"] in ctx.service.runtime.catalog.people:
        query["actor"] = PERSON + query["actor"]
    if query["until"]:
        try:
            query["until"] = date.fromisoformat(query["until"]) + timedelta(days=1)
        except (ValueError, OverflowError):
            raise Invalid([Problem(("until",), "must be a day, such as 2027-01-31")]) from None
    return query


PAGES: list[Page] = [("GET", "/audit", audit, Role.operator)]
