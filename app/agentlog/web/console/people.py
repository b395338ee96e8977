"""The page of people: who has a token of their own, and in which role."""

from aiohttp import web

from agentlog.catalog.problems import Invalid
from agentlog.log.events import Json
from agentlog.web.admin.entries import Entries
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext, problems_of
from agentlog.web.tokens import Role

PAGE_PEOPLE = 100


async def index(ctx: PageContext, issued: Json | None = None, error: Invalid | None = None) -> web.Response:
    """`issued` is a person with their new token, which this one answer shows."""
    listed = ctx.service.runtime.catalog.listed("people", archived=bool(ctx.param("archived")))
    people = sorted(listed, key=lambda person: (not person.enabled, person.name.casefold()))
    return ctx.render(
        "people",
        400 if error else 200,
        people=ctx.paged(people, PAGE_PEOPLE, "/people"),
        issued=issued,
        problems=problems_of(error, ("name", "role")),
    )


async def add(ctx: PageContext) -> web.Response:
    try:
        person = await Entries(ctx.service.runtime).create(ctx.caller.name, "people", ctx.fields("name", "role"))
    except Invalid as error:
        return await index(ctx, error=error)
    return await index(ctx, person)


async def change(ctx: PageContext) -> web.Response:
    entries, name = Entries(ctx.service.runtime), ctx.form.get("person", "")
    await entries.update(ctx.caller.name, "people", name, ctx.fields("role", "enabled"))
    return ctx.redirect("/people", done="saved")


async def archive(ctx: PageContext) -> web.Response:
    await Entries(ctx.service.runtime).archive(ctx.caller.name, "people", ctx.form.get("person", ""))
    return ctx.redirect("/people", done="archived")


async def reset_token(ctx: PageContext) -> web.Response:
    return await index(ctx, await Entries(ctx.service.runtime).reset_token(ctx.caller.name, ctx.form.get("person", "")))


PAGES: list[Page] = [
    ("GET", "/people", index, Role.operator),
    ("POST", "/people", add, Role.admin),
    ("POST", "/people/change", change, Role.admin),
    ("POST", "/people/archive", archive, Role.admin),
    ("POST", "/people/reset-token", reset_token, Role.admin),
]
