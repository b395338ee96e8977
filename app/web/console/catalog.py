"""The catalog's pages: a list, a form for a new entry, and an entry's own page, for each kind."""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any

import orjson
from aiohttp import web
from multidict import MultiDict

from app.catalog.problems import Invalid, Problem
from app.log.events import Json
from app.outbound.calls import CallFailed, NotAuthorized
from app.web.access import Role
from app.web.admin.entries import Entries
from app.web.console.door import Page
from app.web.console.forms import FORMS, filled, placed, submitted
from app.web.console.panels import client_config, panels
from app.web.console.visit import Visit, redirect

PAGE_ENTRIES = 100
NOUNS = {"companies": "company", "apps": "app", "agents": "agent", "teams": "team", "skills": "skill", "hubs": "hub"}
Action = Callable[[Visit, Entries, str, Json], Awaitable[web.Response]]


async def index(kind: str, visit: Visit) -> web.Response:
    wanted, first = visit.asked("q").casefold(), visit.number("first")
    found = [e for e in visit.service.engine.catalog.entries[kind].values() if wanted in f"{e.id} {e.name}".casefold()]
    found.sort(key=lambda entry: (not entry.enabled, (entry.name or entry.id).casefold()))
    return visit.page("catalog/list", kind=kind, noun=NOUNS[kind], entries=found, first=first, most=PAGE_ENTRIES)


async def blank(kind: str, visit: Visit) -> web.Response:
    return await _entry_page(visit, kind, None, MultiDict(company=visit.asked("company")))


async def create(kind: str, visit: Visit) -> web.Response:
    try:
        fields = submitted(kind, visit.form, None) | ({"published": True} if "publish" in visit.form else {})
        entry = await Entries(visit.service.engine).create(visit.caller.name, kind, fields)
    except Invalid as error:
        return await _entry_page(visit, kind, None, visit.form, error)
    if kind == "apps":
        return await _entry_page(visit, kind, entry)
    return redirect(f"/{kind}/{entry['id']}", done="published" if "publish" in visit.form else "created")


def _on_entry(kind: str, action: Action) -> Callable[[Visit], Awaitable[web.Response]]:
    async def handle(visit: Visit) -> web.Response:
        entries = Entries(visit.service.engine)
        entry = entries.one(kind, visit.request.match_info["id"])
        try:
            return await action(visit, entries, kind, entry)
        except Invalid as error:
            if action is save:
                return await _entry_page(visit, kind, entry, visit.form, error)
            return await _entry_page(visit, kind, entry, None, Invalid([Problem((), str(error))]))

    return handle


async def show(visit: Visit, entries: Entries, kind: str, entry: Json) -> web.Response:
    return await _entry_page(visit, kind, entry)


async def save(visit: Visit, entries: Entries, kind: str, entry: Json) -> web.Response:
    if visit.form.get("revision") != _revision(kind, entry):
        raise Invalid([Problem((), "someone changed this after you opened it; saving again replaces their change")])
    await entries.update(visit.caller.name, kind, entry["id"], submitted(kind, visit.form, entry))
    if kind == "skills" and "publish" in visit.form:
        return await publish(visit, entries, kind, entry)
    return redirect(f"/{kind}/{entry['id']}", done="drafted" if kind == "skills" else "saved")


async def switch(visit: Visit, entries: Entries, kind: str, entry: Json) -> web.Response:
    await entries.update(visit.caller.name, kind, entry["id"], {"enabled": visit.form.get("enabled") == "true"})
    return redirect(f"/{kind}/{entry['id']}", done="saved")


async def publish(visit: Visit, entries: Entries, kind: str, skill: Json) -> web.Response:
    await entries.publish(visit.caller.name, skill["id"])
    return redirect(f"/skills/{skill['id']}", done="published")


async def reset_secret(visit: Visit, entries: Entries, kind: str, app: Json) -> web.Response:
    return await _entry_page(visit, kind, await entries.reset_secret(visit.caller.name, app["id"]))


async def assign(visit: Visit, entries: Entries, kind: str, app: Json) -> web.Response:
    await entries.assign(visit.caller.name, app["company"], visit.form.get("agent", ""))
    return redirect(f"/apps/{app['id']}", done="assigned")


async def revoke(visit: Visit, entries: Entries, kind: str, app: Json) -> web.Response:
    await entries.revoke(visit.caller.name, app["id"], visit.form.get("hub", ""))
    return redirect(f"/apps/{app['id']}", done="revoked")


async def tools(visit: Visit, entries: Entries, kind: str, hub: Json) -> web.Response:
    """What the hub lists now. Pages fetch this after they have loaded, since a hub may be slow."""
    listed, trouble = {}, None
    try:
        listed = await visit.service.engine.hubs.list_tools(hub["id"])
    except NotAuthorized:
        trouble = "The hub lists its tools only once it is authorized. For an OAuth hub, an app does that on its page."
    except CallFailed as error:
        trouble = f"The hub could not be asked: {error}"
    return visit.page("catalog/tools", hub=hub, tools=listed, trouble=trouble)


async def _entry_page(
    visit: Visit, kind: str, entry: Json | None, form: MultiDict[str] | None = None, error: Invalid | None = None
) -> web.Response:
    context: dict[str, Any] = {"kind": kind, "noun": NOUNS[kind], "sections": FORMS[kind], "entry": entry}
    if entry:
        context |= await panels(visit, kind, entry["id"]) | {"revision": _revision(kind, entry)}
        if kind == "apps":
            context["client_config"] = client_config(visit, entry["id"], entry.get("secret"))
    context["form"] = filled(kind, entry or {}) if form is None else form
    return visit.page("catalog/entry", 400 if error else 200, **context, problems=placed(kind, error) if error else {})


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
