"""The admin API."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated

from aiohttp import web
from pydantic import Field, TypeAdapter

from agentlog import limits
from agentlog.catalog.draft import Taken
from agentlog.catalog.entries import KINDS
from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import Invalid, validate
from agentlog.log.events import Json
from agentlog.log.versions import VERSIONED
from agentlog.protocol import ADMIN_PATH
from agentlog.web.admin.decisions import decision_routes
from agentlog.web.admin.entries import Entries
from agentlog.web.admin.trail import TrailQuery, read_trail, trail_entry
from agentlog.web.admin.versions import Versions
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, read_json

Action = Callable[[web.Request, str], Awaitable[Json]]


class SecretReset(Definition):
    overlap_seconds: Annotated[float, Field(ge=0, le=limits.SECRET_OVERLAP_SECONDS)] = 0


class Listing(Definition):
    archived: bool = False  # only those that are archived, in place of the others


_RESET, _LISTING = TypeAdapter(SecretReset), TypeAdapter(Listing)


def routes(service: Service) -> list[Route]:
    entries = Entries(service.runtime, strict=True)

    async def index(kind: str, request: web.Request, actor: str) -> Json:
        listing = validate(_LISTING, {"archived": request.query.get("archived", False)})
        return {kind: entries.all(kind, archived=listing.archived)}

    async def create(kind: str, request: web.Request, actor: str) -> Json:
        return await entries.create(actor, kind, await read_json(request))

    async def show(kind: str, request: web.Request, actor: str) -> Json:
        return entries.one(kind, request.match_info["id"])

    async def update(kind: str, request: web.Request, actor: str) -> Json:
        return await entries.update(actor, kind, request.match_info["id"], await read_json(request))

    async def archive(kind: str, request: web.Request, actor: str) -> Json:
        return await entries.archive(actor, kind, request.match_info["id"])

    async def unarchive(kind: str, request: web.Request, actor: str) -> Json:
        return await entries.unarchive(actor, kind, request.match_info["id"])

    async def accept_drift(request: web.Request, actor: str) -> Json:
        return await entries.accept_drift(actor, request.match_info["id"])

    async def reset_secret(request: web.Request, actor: str) -> Json:
        reset = validate(_RESET, await read_json(request) if request.body_exists else {}, strict=True)
        return await entries.reset_secret(actor, request.match_info["id"], reset.overlap_seconds)

    async def reset_token(request: web.Request, actor: str) -> Json:
        return await entries.reset_token(actor, request.match_info["id"])

    async def publish(request: web.Request, actor: str) -> Json:
        return await entries.publish(actor, request.match_info["id"])

    async def audit(request: web.Request, actor: str) -> Json:
        events, cursor = await read_trail(service, dict(request.query))
        return {"events": [trail_entry(event, service.runtime.catalog) for event in events], "next": cursor}

    table = [
        _route("POST", "apps/{id}/reset-secret", reset_secret, "Replace an app's secret")._replace(body=_RESET),
        _route("POST", "people/{id}/reset-token", reset_token, "Replace a person's token, and end their sign-ins"),
        _route("POST", "skills/{id}/publish", publish, "Make a skill's draft its next version"),
        _route("POST", "skills/{id}/accept-drift", accept_drift, "Publish a skill's latest version again"),
        _route("GET", "audit", audit, "The audit trail, newest first")._replace(query=TrailQuery),
    ]
    for kind, shape in KINDS.items():
        table += [
            _route("GET", kind, partial(index, kind), f"List the {kind}")._replace(query=Listing),
            _route("POST", kind, partial(create, kind), f"Add to the {kind}", 201)._replace(body=shape),
            _route("GET", f"{kind}/{{id}}", partial(show, kind), f"Show one of the {kind}"),
            _route("PATCH", f"{kind}/{{id}}", partial(update, kind), f"Change one of the {kind}")._replace(body=shape),
            _route("POST", f"{kind}/{{id}}/archive", partial(archive, kind), f"Disable and hide one of the {kind}"),
            _route("POST", f"{kind}/{{id}}/unarchive", partial(unarchive, kind), "Undo its archiving"),
        ]
    for kind in VERSIONED:
        versions, path = Versions(service.runtime.store, entries, kind), f"{kind}/{{id}}/versions"
        table += [
            _route("GET", path, versions.index, f"List the versions of one of the {kind}"),
            _route("GET", f"{path}/{{version}}/diff/{{other}}", versions.compare, "Compare two versions"),
            _route("POST", f"{path}/{{version}}/restore", versions.restore, "Make a version the newest again"),
        ]
    return table + decision_routes(service)


def _route(method: str, path: str, action: Action, summary: str, status: int = 200) -> Route:
    async def handle(request: web.Request, caller: Caller) -> web.Response:
        try:
            return json_response(await action(request, caller.name), status, {"Cache-Control": "no-store"})
        except Invalid as error:
            problems = [problem._asdict() for problem in error.problems]
            raise HttpError(409 if isinstance(error, Taken) else 400, str(error), problems=problems) from None

    return Route(
        method, f"{ADMIN_PATH}/{path}", handle, "admin", Role.operator if method == "GET" else Role.admin, summary
    )
