"""What awaits a person. The admin API and the console both list and decide it through this."""

from itertools import groupby
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from agentlog import limits
from agentlog.audit.chain import Tampered
from agentlog.audit.intact import check_earlier_turns, intact_events
from agentlog.catalog.fields import Definition
from agentlog.engine.records import load_quoted_turns
from agentlog.errors import NotDecided
from agentlog.log.decisions import ApprovalRow, open_approvals, runs_in_doubt
from agentlog.log.event import now
from agentlog.log.events import Json
from agentlog.log.events.decisions import Ruling
from agentlog.log.runs import find_run
from agentlog.projections.decisions import approval_json, doubt_json
from agentlog.projections.record import Record
from agentlog.projections.turns import Turns
from agentlog.web.service import Service
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError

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


class Listed(NamedTuple):
    items: list[Json]
    next: str | None  # the cursor of the next page


def _altered(run_id: str, fault: Tampered) -> Json:
    """What a list has in place of the items of a run that does not match its hashes."""
    return {"id": None, "run_id": run_id, "altered": str(fault)}


def _approval(record: Record, turns: Turns, seq: int) -> Json:
    if not (attempt := record.approval(seq)):
        raise HttpError(404, "not found")
    return approval_json(record, attempt, turns)


def _doubt(record: Record, turns: Turns, seq: int) -> Json:
    if seq not in record.doubts:
        raise HttpError(404, "not found")
    return doubt_json(record, seq, turns)


class Inbox:
    """As one caller sees it. Whatever a method returns has been recorded as read.

    Nobody is shown, or decides on, what has been altered: a method for one item raises `Tampered`.
    """

    def __init__(self, service: Service, caller: Caller, address: str | None, api: str) -> None:
        self._service, self._store = service, service.runtime.store
        self._caller, self._address, self._api = caller, address, api

    async def approvals(self, query: ApprovalsQuery) -> Listed:
        after = None
        if query.cursor:
            at, run_id, seq = query.cursor.split(".")
            after = ApprovalRow(int(at), run_id, int(seq))
        rows = await open_approvals(self._store, now(), query.limit + 1, after, app=query.app, run=query.run)
        page = rows[: query.limit]
        listed: list[Json] = []
        for run_id, of_run in groupby(page, lambda row: row.run):  # one record at a time, since each may be large
            try:
                record, turns = await self._intact(run_id)
                listed += [_approval(record, turns, row.request) for row in of_run]
            except Tampered as fault:
                listed.append(_altered(run_id, fault))
        await self._note_read(listed)
        return Listed(listed, ".".join(map(str, page[-1])) if len(rows) > len(page) else None)

    async def approval(self, run_id: str, seq: int) -> Json:
        return await self._shown(_approval(*await self._intact(run_id), seq))

    async def decide(self, run_id: str, seq: int, given: ApprovalDecision) -> Json:
        ruling: Ruling = "approved" if given.decision == "approve" else "rejected"
        _, turns = await self._intact(run_id)
        self._require_person()
        try:
            record = await self._service.operations(self._caller.name).decide(run_id, seq, ruling, given.reason)
        except NotDecided as refusal:
            if refusal.http_status == 403:
                self._note_refusal("forbidden")
            raise
        return await self._shown(_approval(record, turns, seq))

    async def doubts(self, query: DoubtsQuery) -> Listed:
        runs = await runs_in_doubt(self._store, query.limit + 1, int(query.cursor or 0))
        page, listed = runs[: query.limit], []
        for _, run_id in page:
            try:
                record, turns = await self._intact(run_id)
                listed += [_doubt(record, turns, seq) for seq in record.doubts if seq not in record.reviews]
            except Tampered as fault:
                listed.append(_altered(run_id, fault))
        await self._note_read(listed)
        return Listed(listed, str(page[-1][0]) if len(runs) > len(page) else None)

    async def doubt(self, run_id: str, seq: int) -> Json:
        return await self._shown(_doubt(*await self._intact(run_id), seq))

    async def review(self, run_id: str, seq: int, given: OutcomeReview) -> Json:
        _, turns = await self._intact(run_id)
        self._require_person()
        record = await self._service.operations(self._caller.name).review(run_id, seq, given.happened, given.reason)
        return await self._shown(_doubt(record, turns, seq))

    def _require_person(self) -> None:
        if not self._service.tokens.is_current(self._caller):  # revoked or demoted while the body was on the way
            self._note_refusal("unauthorized")
            raise HttpError(401, "unauthorized", {"WWW-Authenticate": "Bearer"})
        if not self._caller.is_person:
            self._note_refusal("forbidden")
            raise HttpError(403, "only a named person decides: use your own token, and not a role token")

    def _note_refusal(self, reason: str) -> None:
        self._service.runtime.refusals.note(self._address, self._api, reason, self._caller.name)

    async def _intact(self, run_id: str) -> tuple[Record, Turns]:
        """The run, and the earlier turns that its writes and approvals quote."""
        if not (run := await find_run(self._store, run_id)):
            raise HttpError(404, "not found")
        record = Record.of(await intact_events(self._store, run))
        if turns := await load_quoted_turns(self._store, record):
            await check_earlier_turns(self._store, run)
        return record, turns

    async def _shown(self, item: Json) -> Json:
        await self._note_read([item])
        return item

    async def _note_read(self, items: list[Json]) -> None:
        await self._service.runtime.reads.note(self._caller.name, "show", [item["run_id"] for item in items])
