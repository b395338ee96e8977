"""Starting, following and cancelling runs. A run goes on when its caller leaves."""

from typing import Any

import orjson
from aiohttp import web

from agentlog import limits
from agentlog.engine.records import load_record
from agentlog.engine.team.runs import RunRequest
from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.log.runs import RunRow
from agentlog.projections.record import Record
from agentlog.projections.team import http_status, result
from agentlog.web.auth import require_role
from agentlog.web.service import Service
from agentlog.web.sse import wants_stream
from agentlog.web.team.feed import Feed, cursor_of, existing_run, follow
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import JSON_HEADERS, HttpError, json_response

_STATUSES = {
    Code.INVALID_METADATA: 400,
    Code.AGENT_NOT_AVAILABLE: 403,
    Code.SUBJECT_CONFLICT: 409,
    Code.SKILL_DRIFTED: 409,
    Code.QUOTA_EXCEEDED: 429,
}
_CONFLICTS = {
    Code.IDEMPOTENCY_CONFLICT: "the Idempotency-Key was already used with other input",
    Code.CONVERSATION_NOT_FOUND: "a session with an app is for one caller and that app alone: use a new session",
}


class RunRoutes:
    def __init__(self, service: Service) -> None:
        self._service, self._store, self._history = service, service.runtime.store, service.runtime.history

    async def start(self, request: web.Request, caller: Caller, run_request: RunRequest) -> web.StreamResponse:
        key, streaming = _idempotency_key(request), wants_stream(request)
        if run_request.app:
            require_role(self._service, request, caller, Role.admin)
        if streaming and cursor_of(request) and not key:
            raise HttpError(400, "to resume a run, send its Idempotency-Key too, or GET /runs/{id}/events")
        try:
            admitted = await self._service.operations(caller.name).start(run_request, key)
        except Refused as refusal:
            if status := _STATUSES.get(refusal.code):
                raise HttpError(status, refusal.code.description, code=refusal.code) from None
            if refusal.code == Code.MCP_AUTHORIZATION_REQUIRED:
                raise self._needs_authorization(run_request) from None
            if refusal.code not in _CONFLICTS:
                raise
            raise HttpError(409, _CONFLICTS[refusal.code], code=refusal.code) from None
        run_id, headers = admitted.run_id, {} if admitted.fresh else {"Idempotent-Replayed": "true"}
        if _prefers_async(request):
            links = _links(run_id)
            headers["Location"] = f"/runs/{run_id}" if caller.role >= Role.operator else links["events"]
            return json_response(links, 202, headers | {"Preference-Applied": "respond-async"})
        if streaming:
            return await follow(self._service, request, caller, run_id, headers)
        feed = Feed(None, admitted.start)
        feed.take(admitted.events)
        await self._service.streams.wait(run_id, feed)
        if feed.record.needs_caller:
            raise self._needs_authorization(run_request, run_id=run_id)
        if self._history:
            await self._history.catch_up()
        return await self._result(request, feed.record, headers)

    def _needs_authorization(self, run_request: RunRequest, **fields: Any) -> HttpError:
        runtime, code = self._service.runtime, Code.MCP_AUTHORIZATION_REQUIRED
        unmet = runtime.hubs.unmet_requirements(runtime.catalog.apps[run_request.app or ""])
        return HttpError(409, code.description, code=code, authorizationRequirements=unmet, **fields)

    async def events(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        return await follow(self._service, request, caller, (await self._visible_run(request, caller)).id)

    async def result(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        run = await self._visible_run(request, caller)
        if run.is_unfinished:
            return json_response(_links(run.id) | {"status": run.status}, 202, {"Retry-After": "1"})
        await self._service.runtime.reads.note(caller.name, "show", [run.id])
        record = await load_record(self._store, run.id)
        assert record
        return await self._result(request, record, {})

    async def _result(self, request: web.Request, record: Record, headers: dict[str, str]) -> web.StreamResponse:
        body = orjson.dumps(result(record))
        return await self._service.streams.whole(request, record, body, http_status(record), JSON_HEADERS | headers)

    async def cancel(self, request: web.Request, caller: Caller) -> web.Response:
        run = await self._visible_run(request, caller)
        await self._service.operations(caller.name).cancel(run.id)
        return json_response(_links(run.id) | {"cancelled": run.status not in ("completed", "failed")}, 202)

    async def _visible_run(self, request: web.Request, caller: Caller) -> RunRow:
        """To a `user`, the runs of others do not exist."""
        run = await existing_run(self._store, request.match_info["id"])
        if caller.role < Role.operator and run.owner != caller.name:
            self._service.runtime.refusals.note(request.remote, "team", "forbidden", caller.name)
            raise HttpError(404, "run not found")
        return run


def _links(run_id: str) -> Json:
    return {"run_id": run_id, "events": f"/runs/{run_id}/events", "result": f"/runs/{run_id}/result"}


def _idempotency_key(request: web.Request) -> str | None:
    if (header := request.headers.get("Idempotency-Key")) is None:
        return None
    key = header.strip().strip('"')  # the header's draft standard quotes it, and most clients do not
    if not (key and key.isprintable() and len(key.encode()) <= limits.IDEMPOTENCY_KEY_BYTES):
        raise HttpError(400, f"Idempotency-Key must be printable text of 1 to {limits.IDEMPOTENCY_KEY_BYTES} bytes")
    return key


def _prefers_async(request: web.Request) -> bool:
    preferences = (item for header in request.headers.getall("Prefer", ()) for item in header.split(","))
    return any(item.partition(";")[0].strip().lower() == "respond-async" for item in preferences)
