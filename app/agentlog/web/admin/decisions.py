"""What awaits a person: approvals, and writes whose outcome is unknown."""

from typing import Annotated, Any, Literal

from aiohttp import web
from pydantic import Field, TypeAdapter

from agentlog import limits
from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import validate
from agentlog.engine.records import load_quoted_turns, load_record
from agentlog.errors import NotDecided
from agentlog.log.decisions import ApprovalRow, open_approvals, runs_in_doubt
from agentlog.log.event import now
from agentlog.log.events import Json
from agentlog.log.events.decisions import Ruling
from agentlog.projections.decisions import approval_json, doubt_json, parse_id
from agentlog.projections.record import Record
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, read_json

Reason = Annotated[str, Field(max_length=limits.REASON_CHARS)]
Limit = Annotated[int, Field(ge=1, le=limits.LIST_LENGTH)]


class ApprovalsQuery(Definition):
    app: Annotated[str, Field(max_length=256)] | None = None
    run: Annotated[str, Field(max_length=256)] | None = None
    limit: Limit = 100
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}\.[0-9a-f]{32}\.[0-9]{1,9}$")] | None = None


class DoubtsQuery(Definition):
    limit: Limit = 100
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}$")] | None = None


class ApprovalDecision(Definition):
    decision: Literal["approve", "reject"]
    reason: Reason = ""


class OutcomeReview(Definition):
    happened: bool
    reason: Reason = ""


_APPROVALS, _DOUBTS = TypeAdapter(ApprovalsQuery), TypeAdapter(DoubtsQuery)
_DECISION, _REVIEW = TypeAdapter(ApprovalDecision), TypeAdapter(OutcomeReview)


def decision_routes(service: Service, root: str) -> list[Route]:
    desk = DecisionRoutes(service)
    table: list[tuple[Any, ...]] = [
        ("GET", "approvals", desk.approvals, "The approvals that are waiting, oldest first", None, _APPROVALS),
        ("GET", "approvals/{id}", desk.approval, "One approval, waiting or decided"),
        ("POST", "approvals/{id}", desk.decide, "Approve or reject, as a person who did not start the run", _DECISION),
        ("GET", "unknown-outcomes", desk.doubts, "The writes that await a review, oldest first", None, _DOUBTS),
        ("POST", "unknown-outcomes/{id}", desk.review, "Say, as a person, whether the write happened", _REVIEW),
    ]
    return [Route(row[0], f"{root}/{row[1]}", row[2], "admin", Role.operator, *row[3:]) for row in table]


class DecisionRoutes:
    def __init__(self, service: Service) -> None:
        self._service, self._store = service, service.runtime.store

    async def approvals(self, request: web.Request, caller: Caller) -> web.Response:
        query, after = validate(_APPROVALS, dict(request.query)), None
        if query.cursor:
            at, run_id, seq = query.cursor.split(".")
            after = ApprovalRow(int(at), run_id, int(seq))
        rows = await open_approvals(self._store, now(), query.limit + 1, after, app=query.app, run=query.run)
        page = rows[: query.limit]
        listed = []
        for run_id in dict.fromkeys(row.run for row in page):  # one record at a time, since each may be large
            record = await self._record(run_id)
            listed += [await self._approval(record, row.request) for row in page if row.run == run_id]
        cursor = ".".join(map(str, page[-1])) if len(rows) > len(page) else None
        return await self._show(caller, listed, {"approvals": listed, "next": cursor})

    async def approval(self, request: web.Request, caller: Caller) -> web.Response:
        run_id, seq = _id_of(request)
        shown = await self._approval(await self._record(run_id), seq)
        return await self._show(caller, [shown], shown)

    async def decide(self, request: web.Request, caller: Caller) -> web.Response:
        given, (run_id, seq) = validate(_DECISION, await read_json(request), strict=True), _id_of(request)
        ruling: Ruling = "approved" if given.decision == "approve" else "rejected"
        self._require_person(request, caller)
        try:
            record = await self._service.operations(caller.name).decide(run_id, seq, ruling, given.reason)
        except NotDecided as refusal:
            if refusal.http_status == 403:
                self._service.runtime.refusals.note(request.remote, "admin", "forbidden", caller.name)
            raise
        shown = await self._approval(record, seq)
        return await self._show(caller, [shown], shown)

    async def doubts(self, request: web.Request, caller: Caller) -> web.Response:
        query = validate(_DOUBTS, dict(request.query))
        runs = await runs_in_doubt(self._store, query.limit + 1, int(query.cursor or 0))
        page, listed = runs[: query.limit], []
        for _, run_id in page:
            record = await self._record(run_id)
            turns = await load_quoted_turns(self._store, record)
            listed += [doubt_json(record, seq, turns) for seq in record.doubts if seq not in record.reviews]
        cursor = str(page[-1][0]) if len(runs) > len(page) else None
        return await self._show(caller, listed, {"unknown_outcomes": listed, "next": cursor})

    async def review(self, request: web.Request, caller: Caller) -> web.Response:
        given, (run_id, seq) = validate(_REVIEW, await read_json(request), strict=True), _id_of(request)
        self._require_person(request, caller)
        record = await self._service.operations(caller.name).review(run_id, seq, given.happened, given.reason)
        shown = doubt_json(record, seq, await load_quoted_turns(self._store, record))
        return await self._show(caller, [shown], shown)

    def _require_person(self, request: web.Request, caller: Caller) -> None:
        if not self._service.tokens.is_current(caller):  # revoked or demoted while the body was on the way
            self._service.runtime.refusals.note(request.remote, "admin", "unauthorized", caller.name)
            raise HttpError(401, "unauthorized", {"WWW-Authenticate": "Bearer"})
        if not caller.is_person:
            self._service.runtime.refusals.note(request.remote, "admin", "forbidden", caller.name)
            raise HttpError(403, "only a named person decides: use your own token, and not a role token")

    async def _record(self, run_id: str) -> Record:
        if not (record := await load_record(self._store, run_id)):
            raise HttpError(404, "not found")
        return record

    async def _approval(self, record: Record, seq: int) -> Json:
        if not (attempt := record.approval(seq)):
            raise HttpError(404, "not found")
        return approval_json(record, attempt, await load_quoted_turns(self._store, record))

    async def _show(self, caller: Caller, subjects: list[Json], body: Json) -> web.Response:
        await self._service.runtime.reads.note(caller.name, "show", [subject["run_id"] for subject in subjects])
        return json_response(body, headers={"Cache-Control": "no-store"})


def _id_of(request: web.Request) -> tuple[str, int]:
    if not (parsed := parse_id(request.match_info["id"])):
        raise HttpError(404, "not found")
    return parsed
