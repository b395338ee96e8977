"""The routes that read past runs: `/runs`, `/history` and `/health`."""

from datetime import datetime

from aiohttp import web

from agentlog.log.event import SECOND
from agentlog.log.events import Json
from agentlog.log.runs import find_run
from agentlog.log.search import RunFilter
from agentlog.log.teams import outline
from agentlog.projections.record import Record
from agentlog.projections.spans import run_detail, run_entry
from agentlog.projections.team import result
from agentlog.projections.view import run_outline, run_view
from agentlog.web.service import Service
from agentlog.web.team.feed import existing_run
from agentlog.web.team.requests import Listing, RunsQuery
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError, json_response

LISTED_PROMPT_CHARS = 2000
_STATUSES = {"ok": ("completed",), "error": ("failed", "cancelled")}


class TraceRoutes:
    def __init__(self, service: Service) -> None:
        self._service, self._store, self._history = service, service.runtime.store, service.runtime.history

    async def health(self, request: web.Request, caller: Caller) -> web.Response:
        history = {"history": "on", "history_count": await self._history.count()} if self._history else {}
        return json_response({"status": "ok", **history})

    async def history(self, request: web.Request, caller: Caller) -> web.Response:
        return json_response(await self.records(caller, Listing.read(request.query)))

    async def records(self, caller: Caller, query: Listing) -> Json:
        if not self._history:
            return {"records": [], "enabled": False}
        records = await self._history.recent(query.limit)
        run_ids = [run_id for record in records if isinstance(run_id := record.get("run_id"), str) and run_id.isalnum()]
        await self._service.runtime.reads.note(caller.name, "search", run_ids)
        return {"records": records}

    async def listing(self, request: web.Request, caller: Caller) -> web.Response:
        query = RunsQuery.read(request.query)
        before = await find_run(self._store, query.cursor) if query.cursor else None
        if query.cursor and not before:
            raise HttpError(400, "cursor: must be the `next` of an earlier page")
        page = await self._service.operations(caller.name).find(_filter(query), query.limit, before)
        await self._service.runtime.reads.note(caller.name, "search", [row.id for row in page.runs])
        return json_response({"runs": [await self._entry(row.id) for row in page.runs], "next": page.next})

    async def one(self, request: web.Request, caller: Caller) -> web.Response:
        row = await existing_run(self._store, request.match_info["id"])
        await self._service.runtime.reads.note(caller.name, "show", [row.id])
        record = Record.of(await outline(self._store, row.id, replies=True))
        return json_response(run_detail(run_view(record)) | {"result": record.ended and result(record)})

    async def _entry(self, run_id: str) -> Json:
        run = run_outline(Record.of(await outline(self._store, run_id, replies=False)))
        return run_entry(run) | {"prompt": run.prompt and run.prompt[:LISTED_PROMPT_CHARS]}


def _filter(query: RunsQuery) -> RunFilter:
    return RunFilter(
        owner=query.app,
        company=query.company,
        agent=query.agent,
        strategy=query.strategy,
        session_id=query.session_id or None,
        statuses=_STATUSES.get(query.status, (query.status,)) if query.status else (),
        since=_microseconds(query.since),
        until=_microseconds(query.until),
    )


def _microseconds(time: datetime | None) -> int | None:
    return None if time is None else round(time.timestamp() * SECOND)
