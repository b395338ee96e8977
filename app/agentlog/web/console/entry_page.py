"""An entry's own page: its form, and what stands beside it."""

from hashlib import sha256
from typing import Any

import orjson
from aiohttp import web
from multidict import MultiDict

from agentlog.catalog.entries import NOUNS
from agentlog.catalog.problems import Invalid
from agentlog.log.events import Json
from agentlog.log.versions import VERSIONED
from agentlog.web.console.confirmation import Unconfirmed
from agentlog.web.console.context import PageContext
from agentlog.web.console.form_values import filled, placed, returnable, tool_key
from agentlog.web.console.forms import sections
from agentlog.web.console.panels import client_config, panels


def heading(kind: str, entry: Json | None) -> dict[str, Any]:
    """What `catalog/frame.html` needs."""
    path = f"/{kind}/{entry['id']}" if entry else f"/new/{kind}"
    return {"kind": kind, "noun": NOUNS[kind], "entry": entry, "path": path, "versioned": kind in VERSIONED}


async def entry_page(
    ctx: PageContext,
    kind: str,
    entry: Json | None,
    form: MultiDict[str] | None = None,
    refusal: Invalid | Unconfirmed | None = None,
) -> web.Response:
    context = heading(kind, entry) | {
        "sections": sections(kind, entry),
        "form": filled(kind, entry or {}) if form is None else returnable(kind, form, entry),
        "stored_tools": {tool_key(tool): tool for tool in (entry or {}).get("tools", ())},
        "problems": placed(kind, refusal) if isinstance(refusal, Invalid) else {},
        "question": refusal if isinstance(refusal, Unconfirmed) else None,
    }
    if entry:
        context |= await panels(ctx, kind, entry["id"]) | {"revision": revision(kind, entry)}
        if kind == "apps":
            context["client_config"] = client_config(ctx, entry["id"], entry.get("secret"))
    status = 409 if context["question"] else 400 if refusal else 200
    return ctx.render("catalog/entry", status, **context)


def revision(kind: str, entry: Json) -> str:
    """It changes with whatever the form shows."""
    return sha256(orjson.dumps(list(filled(kind, entry).items()))).hexdigest()[:16]
