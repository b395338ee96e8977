"""The page of legal holds."""

from aiohttp import web
from pydantic import TypeAdapter

from agentlog import limits
from agentlog.audit.holds import HoldRequest, list_holds
from agentlog.catalog.problems import validate
from agentlog.errors import UserError
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext, problems_of
from agentlog.web.tokens import Role

PAGE_HOLDS = 100
_REQUEST = TypeAdapter(HoldRequest)


async def index(ctx: PageContext, error: UserError | None = None) -> web.Response:
    return ctx.render(
        "holds",
        400 if error else 200,
        holds=ctx.paged((await list_holds(ctx.service.runtime.store))[::-1], PAGE_HOLDS),
        problems=problems_of(error, ("app", "reason")),
        reason_chars=limits.AUDIT_REASON_CHARS,
    )


async def change(ctx: PageContext) -> web.Response:
    """The form names a kind of hold, such as `run`, and its target."""
    kind, release = ctx.form.get("hold", ""), "release" in ctx.form
    asked = ctx.fields("app", "reason") if kind == "subject" else ctx.fields("reason")
    try:
        request = validate(_REQUEST, asked | {kind: ctx.form.get("target", "").strip()})
        await ctx.operations.hold(request, release=release)
    except UserError as error:
        return await index(ctx, error)
    return ctx.redirect("/holds", done="released" if release else "held")


PAGES: list[Page] = [("GET", "/holds", index, Role.operator), ("POST", "/holds", change, Role.admin)]
