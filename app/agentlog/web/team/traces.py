"""The routes that read past runs: `/runs`, `/history` and `/health`."""

from aiohttp import web

from agentlog.audit.filters import REPEATABLE
from agentlog.log.events import Json
from agentlog.log.runs import find_run
from agentlog.log.teams import outline
from agentlog.projections.record import Record
from agentlog.projections.spans import run_detail, run_entry
from agentlog.projections.summary import lag_json, match_json, run_outline
from agentlog.projections.team import result
from agentlog.projections.view import run_view
from agentlog.web.service import Service
from agentlog.web.team.feed import existing_run
from agentlog.web.team.requests import Listing, RunsQuery
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError, json_response, query_of

LISTED_PROMPT_CHARS = 2000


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
        query = RunsQuery.read(query_of(request, REPEATABLE) | {"session_id": request.query.get("session_id") or None})
        only = query.checked()
        before = await find_run(self._store, query.cursor) if query.cursor else None
        if query.cursor and not before:
            raise HttpError(400, "cursor: must be the `next` of an earlier page")
        page = await self._service.operations(caller.name).find(only, query.limit, before, complete=False)
        await self._service.runtime.reads.note(caller.name, "search", [row.id for row in page.runs])
        runs = [await self._entry(row.id) | match_json(page, row.id) for row in page.runs]
        return json_response({"runs": runs, "next": page.next, **lag_json(page)})

    async def one(self, request: web.Request, caller: Caller) -> web.Response:
        row = await existing_run(self._store, request.match_info["id"])
        await self._service.runtime.reads.note(caller.name, "show", [row.id])
        record = Record.of(await outline(self._store, row.id, replies=True))
        return json_response(run_detail(run_view(record)) | {"result": record.ended and result(record)})

    async def _entry(self, run_id: str) -> Json:
        run = run_outline(Record.of(await outline(self._store, run_id, replies=False)))
        return run_entry(run) | {"prompt": run.prompt and run.prompt[:LISTED_PROMPT_CHARS]}
