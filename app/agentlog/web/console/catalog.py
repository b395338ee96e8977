"""The catalog's pages: for each kind a list and a form for a new entry, and all that is done to an entry."""

from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from multidict import MultiDict

from agentlog.audit.versions import NoSuchVersion, Version, compared, numbered, versions_of
from agentlog.catalog.entries import NOUNS
from agentlog.catalog.pins import hinted_risk
from agentlog.catalog.problems import Invalid, Problem
from agentlog.log.events import Json
from agentlog.log.versions import VERSIONED
from agentlog.outbound.calls import CallFailed, NotAuthorized
from agentlog.web.admin.entries import Entries
from agentlog.web.console.auth import Page
from agentlog.web.console.confirmation import Unconfirmed, require_confirmation
from agentlog.web.console.context import PageContext
from agentlog.web.console.entry_page import entry_page, heading, revision
from agentlog.web.console.form_values import submitted
from agentlog.web.console.forms import FORMS
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError

PAGE_ENTRIES = 100
PAGE_VERSIONS = 20
Action = Callable[[PageContext, Entries, str, Json], Awaitable[web.Response]]


async def index(kind: str, ctx: PageContext) -> web.Response:
    runtime, wanted, archived = ctx.service.runtime, ctx.param("q").casefold(), bool(ctx.param("archived"))
    found = [e for e in runtime.catalog.listed(kind, archived=archived) if wanted in f"{e.id} {e.name}".casefold()]
    found.sort(key=lambda entry: (not entry.enabled, (entry.name or entry.id).casefold()))
    shown = {"entries": ctx.paged(found, PAGE_ENTRIES), "archived": archived, "diagnosis": runtime.hubs.diagnosis()}
    return ctx.render("catalog/list", kind=kind, noun=NOUNS[kind], **shown)


async def blank(kind: str, ctx: PageContext) -> web.Response:
    return await entry_page(ctx, kind, None, MultiDict(company=ctx.param("company")))


async def create(kind: str, ctx: PageContext) -> web.Response:
    try:
        fields = submitted(kind, ctx.form, None) | ({"published": True} if "publish" in ctx.form else {})
        entry = await Entries(ctx.service.runtime).create(ctx.caller.name, kind, fields)
    except Invalid as error:
        return await entry_page(ctx, kind, None, ctx.form, error)
    if kind == "apps":
        return await entry_page(ctx, kind, entry)
    return _back(ctx, kind, entry, "published" if "publish" in ctx.form else "created")


def _on_entry(kind: str, action: Action) -> Callable[[PageContext], Awaitable[web.Response]]:
    async def handle(ctx: PageContext) -> web.Response:
        always_ask = action in (archive, restore) or (action is switch and ctx.form.get("enabled") != "true")
        entries = Entries(ctx.service.runtime, review=partial(require_confirmation, ctx.form, always_ask=always_ask))
        entry = entries.one(kind, ctx.request.match_info["id"])
        try:
            return await action(ctx, entries, kind, entry)
        except (Invalid, Unconfirmed) as refusal:
            if action is save:
                return await entry_page(ctx, kind, entry, ctx.form, refusal)
            if isinstance(refusal, Invalid):
                return await entry_page(ctx, kind, entry, None, Invalid([Problem((), str(refusal))]))
            return ctx.render("catalog/confirm", 409, **heading(kind, entry), question=refusal)

    return handle


def _back(ctx: PageContext, kind: str, entry: Json, done: str) -> web.Response:
    return ctx.redirect(f"/{kind}/{entry['id']}", done=done)


async def show(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    return await entry_page(ctx, kind, entry)


async def save(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    if ctx.form.get("revision") != revision(kind, entry):
        raise Invalid([Problem((), "someone changed this after you opened it; saving again replaces their change")])
    fields = submitted(kind, ctx.form, entry)
    if kind == "skills" and ("publish" in ctx.form or "confirmed" in ctx.form):  # a draft needs no confirming
        await entries.publish(ctx.caller.name, entry["id"], fields)
        return _back(ctx, kind, entry, "published")
    await entries.update(ctx.caller.name, kind, entry["id"], fields)
    return _back(ctx, kind, entry, "drafted" if kind == "skills" else "saved")


async def switch(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    await entries.update(ctx.caller.name, kind, entry["id"], {"enabled": ctx.form.get("enabled") == "true"})
    return _back(ctx, kind, entry, "saved")


async def archive(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    return _back(ctx, kind, await entries.archive(ctx.caller.name, kind, entry["id"]), "archived")


async def unarchive(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    return _back(ctx, kind, await entries.unarchive(ctx.caller.name, kind, entry["id"]), "unarchived")


async def accept_drift(ctx: PageContext, entries: Entries, kind: str, skill: Json) -> web.Response:
    return _back(ctx, kind, await entries.accept_drift(ctx.caller.name, skill["id"]), "published")


async def reset_secret(ctx: PageContext, entries: Entries, kind: str, app: Json) -> web.Response:
    return await entry_page(ctx, kind, await entries.reset_secret(ctx.caller.name, app["id"]))


async def assign(ctx: PageContext, entries: Entries, kind: str, app: Json) -> web.Response:
    await entries.assign(ctx.caller.name, app["company"], ctx.form.get("agent", ""))
    return _back(ctx, kind, app, "assigned")


async def revoke(ctx: PageContext, entries: Entries, kind: str, app: Json) -> web.Response:
    await entries.revoke(ctx.caller.name, app["id"], ctx.form.get("hub", ""))
    return _back(ctx, kind, app, "revoked")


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


async def versions(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    """Newest first, each with its difference from the one before. `from` and `to` name two more to compare."""
    every = await versions_of(ctx.service.runtime.store, kind, entry["id"])
    pairs = ctx.paged(list(zip([None, *every], every, strict=False))[::-1], PAGE_VERSIONS)
    rows = [(version, compared(earlier, version)) for earlier, version in pairs.items]
    comparison = None
    if ctx.param("from"):
        comparison = compared(_version(every, ctx.param("from")), _version(every, ctx.param("to")))
    shown = {"rows": rows, "latest": len(every), "comparison": comparison, "paged": pairs}
    return ctx.render("catalog/versions", **heading(kind, entry), **shown)


async def restore(ctx: PageContext, entries: Entries, kind: str, entry: Json) -> web.Response:
    every = await versions_of(ctx.service.runtime.store, kind, entry["id"])
    await entries.restore(ctx.caller.name, kind, entry["id"], _version(every, ctx.form.get("version", "")))
    return _back(ctx, kind, entry, "restored")


def _version(every: list[Version], number: str) -> Version:
    try:
        return numbered(every, number)
    except NoSuchVersion as error:
        raise HttpError(404, str(error)) from None


PAGES: list[Page] = [
    ("POST", "/apps/{id}/reset-secret", _on_entry("apps", reset_secret), Role.admin),
    ("POST", "/apps/{id}/assign", _on_entry("apps", assign), Role.admin),
    ("POST", "/apps/{id}/revoke", _on_entry("apps", revoke), Role.admin),
    ("POST", "/skills/{id}/accept-drift", _on_entry("skills", accept_drift), Role.admin),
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
        ("POST", f"/{_kind}/{{id}}/archive", _on_entry(_kind, archive), Role.admin),
        ("POST", f"/{_kind}/{{id}}/unarchive", _on_entry(_kind, unarchive), Role.admin),
    ]
for _kind in VERSIONED:
    PAGES += [
        ("GET", f"/{_kind}/{{id}}/versions", _on_entry(_kind, versions), Role.operator),
        ("POST", f"/{_kind}/{{id}}/restore", _on_entry(_kind, restore), Role.admin),
    ]
