"""The audit trail's page."""

from aiohttp import web

from agentlog.catalog.entries import NOUNS
from agentlog.catalog.problems import Invalid
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.filters import BadFilter
from agentlog.web.admin.trail import SOURCES, read_trail, trail_entry
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext, problems_of
from agentlog.web.console.days import read_span
from agentlog.web.tokens import PERSON, Role

PAGE_EVENTS = 50
FILTERS = ("actor", "entry", "run", "since", "until")


async def audit(ctx: PageContext) -> web.Response:
    events: list[AnyEvent] = []
    cursor, problems = None, {}
    try:
        events, cursor = await read_trail(ctx.service, _query(ctx))
    except BadFilter as error:
        problems = {error.name: error.problem}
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
    query["since"], query["until"] = read_span(ctx.param("since"), ctx.param("until"))
    return query


PAGES: list[Page] = [("GET", "/audit", audit, Role.operator)]
