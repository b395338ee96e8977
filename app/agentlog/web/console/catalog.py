"""The catalog's pages: a list, a form for a new entry, and an entry's own page, for each kind."""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any

import orjson
from aiohttp import web
from multidict import MultiDict

from agentlog.catalog.pins import hinted_risk
from agentlog.catalog.problems import Invalid, Problem
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized
from agentlog.web.admin.entries import Entries
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.forms import FORMS, filled, placed, submitted
from agentlog.web.console.panels import client_config, panels
from agentlog.web.tokens import Role

PAGE_ENTRIES = 100
NOUNS = {
    "companies": "company",
    "apps": "app",
    "agents": "agent",
    "teams": "team",
    "skills": "skill",
    "hubs": "hub",
    "people": "person",
}
Action = Callable[[PageContext, Entries, str, Json], Awaitable[web.Response]]


async def index(kind: str, ctx: PageContext) -> web.Response:
    wanted, first = ctx.param("q").casefold(), ctx.number("first")
    found = [e for e in ctx.service.runtime.catalog.entries[kind].values() if wanted in f"{e.id} {e.name}".casefold()]
    found.sort(key=lambda entry: (not entry.enabled, (entry.name or entry.id).casefold()))
    return ctx.render("catalog/list", kind=kind, noun=NOUNS[kind], entries=found, first=first, most=PAGE_ENTRIES)


async def blank(kind: str, ctx: PageContext) -> web.Response:
    return await _entry_page(ctx, kind, None, MultiDict(company=ctx.param("company")))


async def create(kind: str, ctx: PageContext) -> web.Response:
    try:
        fields = submitted(kind, ctx.form, None) | ({"published": True} if "publish" in ctx.form else {})
        entry = await Entries(ctx.service.runtime).create(ctx.caller.name, kind, fields)
    except Invalid as error:
        return await _entry_page(ctx, kind, None, ctx.form, error)
    if kind == "apps":
        return await _entry_page(ctx, kind, entry)
    return ctx.redirect(f"/{kind}/{entry['id']}", done="published" if "publish" in ctx.form else "created")


def _on_entry(kind: str, action: Action) -> Callable[[PageContext], Awaitable[web.Response]]:
    async def handle(ctx: PageContext) -> web.Response:
        entries = Entries(ctx.service.runtime)
        entry = entries.one(kind, ctx.request.match_info["id"])
        try:
            return await action(ctx, entries, kind, entry)
        except Invalid as error:
            if action is save:
                return await _entry_page(ctx, kind, entry, ctx.form, error)
            return await _entry_page(ctx, kind, entry, None, Invalid([Problem((), str(error))]))

    return handle


async def show(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    return await _entry_page(ctx, kind, entry)


async def save(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    if ctx.form.get("revision") != _revision(kind, entry):
        raise Invalid([Problem((), "someone changed this after you opened it; saving again replaces their change")])
    await entries.update(ctx.caller.name, kind, entry["id"], submitted(kind, ctx.form, entry))
    if kind == "skills" and "publish" in ctx.form:
        return await publish(ctx, entries, kind, entry)
    return ctx.redirect(f"/{kind}/{entry['id']}", done="drafted" if kind == "skills" else "saved")


async def switch(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    await entries.update(ctx.caller.name, kind, entry["id"], {"enabled": ctx.form.get("enabled") == "true"})
    return ctx.redirect(f"/{kind}/{entry['id']}", done="saved")


async def publish(ctx: PageContext, entries: Entries, kind: str, skill: Json) -> web.Response:
    await entries.publish(ctx.caller.name, skill["id"])
    return ctx.redirect(f"/skills/{skill['id']}", done="published")


async def reset_secret(ctx: PageContext, entries: Entries, kind: str, app: Json) -> web.Response:
    return await _entry_page(ctx, kind, await entries.reset_secret(ctx.caller.name, app["id"]))


async def assign(ctx: PageContext, entries: Entries, kind: str, app: Json) -> web.Response:
    await entries.assign(ctx.caller.name, app["company"], ctx.form.get("agent", ""))
    return ctx.redirect(f"/apps/{app['id']}", done="assigned")


async def revoke(ctx: PageContext, entries: Entries, kind: str, app: Json) -> web.Response:
    await entries.revoke(ctx.caller.name, app["id"], ctx.form.get("hub", ""))
    return ctx.redirect(f"/apps/{app['id']}", done="revoked")


async def tools(ctx: PageContext, entries: Entries, kind: str, hub: Json) -> web.Response:
    """What the hub lists now. Pages fetch this after they have loaded, since a hub may be slow."""
    listed, trouble = {}, None
    try:
        listed = await ctx.service.runtime.hubs.list_tools(hub["id"])
    except NotAuthorized:
        trouble = "The hub lists its tools only once it is authorized. For an OAuth hub, an app does that on its page."
    except CallFailed as error:
        trouble = f"The hub could not be asked: {error}"
    return ctx.render("catalog/tools", hub=hub, tools=listed, trouble=trouble, hinted_risk=hinted_risk)


async def _entry_page(
    ctx: PageContext, kind: str, entry: Json | None, form: MultiDict[str] | None = None, error: Invalid | None = None
) -> web.Response:
    context: dict[str, Any] = {"kind": kind, "noun": NOUNS[kind], "sections": FORMS[kind], "entry": entry}
    if entry:
        context |= await panels(ctx, kind, entry["id"]) | {"revision": _revision(kind, entry)}
        if kind == "apps":
            context["client_config"] = client_config(ctx, entry["id"], entry.get("secret"))
    context["form"] = filled(kind, entry or {}) if form is None else form
    return ctx.render("catalog/entry", 400 if error else 200, **context, problems=placed(kind, error) if error else {})


def _revision(kind: str, entry: Json) -> str:
    return sha256(orjson.dumps(list(filled(kind, entry).items()))).hexdigest()[:16]


PAGES: list[Page] = [
    ("POST", "/apps/{id}/reset-secret", _on_entry("apps", reset_secret), Role.admin),
    ("POST", "/apps/{id}/assign", _on_entry("apps", assign), Role.admin),
    ("POST", "/apps/{id}/revoke", _on_entry("apps", revoke), Role.admin),
    ("POST", "/skills/{id}/publish", _on_entry("skills", publish), Role.admin),
    ("GET", "/hubs/{id}/tools", _on_entry("hubs", tools), Role.operator),
]
for _kind in FORMS:
    PAGES += [
        ("GET", f"/{_kind}", partial(index, _kind), Role.operator),
        ("GET", f"/new/{_kind}", partial(blank, _kind), Role.admin),
        ("POST", f"/new/{_kind}", partial(create, _kind), Role.admin),
        ("GET", f"/{_kind}/{{id}}", _on_entry(_kind, show), Role.operator),
        ("POST", f"/{_kind}/{{id}}", _on_entry(_kind, save), Role.admin),
        ("POST", f"/{_kind}/{{id}}/switch", _on_entry(_kind, switch), Role.admin),
    ]
