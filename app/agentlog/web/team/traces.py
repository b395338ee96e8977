"""What has happened: traces and the history."""

from datetime import datetime

from aiohttp import web

from agentlog.engine.engine import Engine
from agentlog.engine.team.history import History
from agentlog.engine.team.runs import Teams
from agentlog.log.event import SECOND
from agentlog.log.events import Json
from agentlog.log.runs import RunFilter, find_run, list_runs
from agentlog.log.teams import outline
from agentlog.projections.record import Record
from agentlog.projections.spans import span_list, summary, task_list
from agentlog.projections.team import result
from agentlog.web.team.feed import existing_run
from agentlog.web.team.requests import Listing, RunsQuery
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError, json_response

LISTED_PROMPT_CHARS = 2000
_STATUSES = {"ok": ("completed",), "error": ("failed", "cancelled")}


class TraceRoutes:
    def __init__(self, engine: Engine, teams: Teams, history: History | None) -> None:
        self._store, self._catalog, self._sessions, self._history = (
            engine.store,
            engine.catalog,
            teams.sessions,
            history,
        )

    async def health(self, request: web.Request, caller: Caller) -> web.Response:
        history = {"history": "on", "history_count": await self._history.count()} if self._history else {}
        return json_response({"status": "ok", **history})

    async def history(self, request: web.Request, caller: Caller) -> web.Response:
        return json_response(await self.records(Listing.read(request.query)))

    async def records(self, asked: Listing) -> Json:
        return (
            {"records": await self._history.recent(asked.limit)} if self._history else {"records": [], "enabled": False}
        )

    async def listing(self, request: web.Request, caller: Caller) -> web.Response:
        asked = RunsQuery.read(request.query)
        before = await find_run(self._store, asked.cursor) if asked.cursor else None
        if asked.cursor and not before:
            raise HttpError(400, "cursor: must be the `next` of an earlier page")
        rows = await list_runs(self._store, await self._filter(asked), asked.limit + 1, before)
        runs = []
        for row in rows[: asked.limit]:
            shown = summary(Record.of(await outline(self._store, row.id, replies=False)))
            runs.append(shown | {"prompt": shown["prompt"] and shown["prompt"][:LISTED_PROMPT_CHARS]})
        return json_response({"runs": runs, "next": runs[-1]["run_id"] if len(rows) > asked.limit else None})

    async def one(self, request: web.Request, caller: Caller) -> web.Response:
        run = await existing_run(self._store, request.match_info["id"])
        record = Record.of(await outline(self._store, run.id, replies=True))
        ending = record.ended and record.ended.content
        return json_response(
            summary(record)
            | {"span_list": span_list(record), "task_list": task_list(record)}
            | {"notes": ending.get("notes", []) if ending else [], "result": record.ended and result(record)}
        )

    async def _filter(self, asked: RunsQuery) -> RunFilter:
        conversation = None
        if asked.session_id:
            session = await self._sessions.latest(asked.session_id)
            conversation = session.conversation if session else "none"
        callee = self._catalog.named.get(asked.agent or "")
        return RunFilter(
            owner=asked.app,
            company=asked.company,
            agent=callee.id if callee else asked.agent,
            strategy=asked.strategy,
            conversation=conversation,
            statuses=_STATUSES.get(asked.status, (asked.status,)) if asked.status else (),
            since=_microseconds(asked.since),
            until=_microseconds(asked.until),
        )


def _microseconds(time: datetime | None) -> int | None:
    return None if time is None else round(time.timestamp() * SECOND)
