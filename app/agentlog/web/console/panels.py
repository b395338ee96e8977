"""What an entry's page shows beside its form."""

from base64 import b64encode
from dataclasses import replace

from agentlog.catalog.entries import App
from agentlog.catalog.faults import Diagnosis, kind_of
from agentlog.catalog.state import CatalogState
from agentlog.engine.team.roster import health_by_name
from agentlog.log.event import DAY, now
from agentlog.log.events import Json
from agentlog.log.quotas import QuotaUse
from agentlog.log.totals import use_by_owner
from agentlog.protocol import V1_PATH
from agentlog.web.console.context import PageContext


async def panels(ctx: PageContext, kind: str, entry_id: str) -> Json:
    runtime = ctx.service.runtime
    catalog, hubs = runtime.catalog, runtime.hubs
    entry = catalog.entries[kind][entry_id]
    diagnosis = hubs.diagnosis()
    shown: Json = {"users": _users(catalog, kind, entry_id), "faults": diagnosis.faults(kind, entry_id)}
    if kind == "apps":
        use = (await use_by_owner(runtime.store)).get(entry_id, QuotaUse())
        shown["use"] = use if use.day == now() // DAY else replace(use, today=0)
        shown["listing"], shown["grants"] = _listing(diagnosis, entry), hubs.grants_of(entry)
        signs_by_default = entry.callback_url and not entry.callback_secret and ctx.may("admin")
        shown["callback_secret"] = runtime.notices.receivers.default_secret(entry) if signs_by_default else None
    elif kind == "agents":
        shown["calls"] = (await health_by_name(runtime.store, [entry]))[entry.name]
    elif kind == "skills":
        latest = catalog.published.get(entry_id)
        shown["drift"] = hubs.drift(entry_id)
        shown["edited"] = latest and (latest.instructions, latest.tools) != (entry.instructions, entry.tools)
    elif kind == "hubs":
        shown["redirect_uri"] = hubs.redirect_uri(entry_id) if entry.auth == "oauth" else None
    return shown


def client_config(ctx: PageContext, app_id: str, secret: str | None) -> Json:
    credentials = b64encode(f"{app_id}:{secret}".encode()).decode() if secret else "<Base64(AppID:AppSecret)>"
    server = {"url": ctx.service.runtime.public_url + V1_PATH, "headers": {"Authorization": f"Basic {credentials}"}}
    return {"mcpServers": {"agentlog": server}}


def _listing(diagnosis: Diagnosis, app: App) -> list[Json]:
    """The app's agents and teams, each with its standing, and then those that its company could be assigned."""
    catalog = diagnosis.state
    assigned = dict.fromkeys(catalog.companies[app.company].agents)
    standings = [(callee, diagnosis.standing_for(app, callee)) for callee in map(catalog.named.__getitem__, assigned)]
    standings.sort(key=lambda row: (row[1].works, not row[1].faults))
    others = [(callee, None) for callee in catalog.named.values() if callee.enabled and callee.name not in assigned]
    return [{"kind": kind_of(callee), "callee": callee, "standing": each} for callee, each in (*standings, *others)]


def _users(catalog: CatalogState, kind: str, entry_id: str) -> dict[str, list[object]]:
    """The entries that refer to this one, by kind."""
    name = catalog.entries[kind][entry_id].name
    if kind == "companies":
        return {"apps": [app for app in catalog.listed("apps") if app.company == entry_id]}
    if kind == "skills":
        return {"agents": [agent for agent in catalog.listed("agents") if entry_id in agent.skills]}
    if kind == "hubs":
        return {"skills": [s for s in catalog.listed("skills") if any(tool.hub == entry_id for tool in s.tools)]}
    holders = {"agents": ("companies", "teams"), "teams": ("companies",)}.get(kind, ())
    return {group: [entry for entry in catalog.listed(group) if name in entry.agents] for group in holders}
