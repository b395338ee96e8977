"""The admin API's routes for approvals, and for writes whose outcome is unknown."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from pydantic import TypeAdapter

from agentlog.catalog.problems import validate
from agentlog.log.events import Json
from agentlog.projections.decisions import parse_id
from agentlog.protocol import ADMIN_PATH
from agentlog.web.admin.inbox import ApprovalDecision, ApprovalsQuery, DoubtsQuery, Inbox, OutcomeReview
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, read_json

APPROVALS, DOUBTS = TypeAdapter(ApprovalsQuery), TypeAdapter(DoubtsQuery)
DECISION, REVIEW = TypeAdapter(ApprovalDecision), TypeAdapter(OutcomeReview)
Action = Callable[[web.Request, Inbox], Awaitable[Json]]


def decision_routes(service: Service) -> list[Route]:
    async def handle(action: Action, request: web.Request, caller: Caller) -> web.Response:
        body = await action(request, Inbox(service, caller, request.remote, "admin"))
        return json_response(body, headers={"Cache-Control": "no-store"})

    def route(method: str, path: str, action: Action, summary: str, **shapes: Any) -> Route:
        return Route(method, f"{ADMIN_PATH}/{path}", partial(handle, action), "admin", Role.operator, summary, **shapes)

    deciding = "Approve or reject, as a person who did not start the run"
    return [
        route("GET", "approvals", _approvals, "The approvals that are waiting, oldest first", query=APPROVALS),
        route("GET", "approvals/{id}", _approval, "One approval, waiting or decided"),
        route("POST", "approvals/{id}", _decide, deciding, body=DECISION),
        route("GET", "unknown-outcomes", _doubts, "The writes that await a review, oldest first", query=DOUBTS),
        route("POST", "unknown-outcomes/{id}", _review, "Say, as a person, whether the write happened", body=REVIEW),
    ]


async def _approvals(request: web.Request, inbox: Inbox) -> Json:
    page = await inbox.approvals(validate(APPROVALS, dict(request.query)))
    return {"approvals": page.items, "next": page.next}


async def _approval(request: web.Request, inbox: Inbox) -> Json:
    return await inbox.approval(*id_of(request))


async def _decide(request: web.Request, inbox: Inbox) -> Json:
    given = validate(DECISION, await read_json(request), strict=True)
    return await inbox.decide(*id_of(request), given)


async def _doubts(request: web.Request, inbox: Inbox) -> Json:
    page = await inbox.doubts(validate(DOUBTS, dict(request.query)))
    return {"unknown_outcomes": page.items, "next": page.next}


async def _review(request: web.Request, inbox: Inbox) -> Json:
    given = validate(REVIEW, await read_json(request), strict=True)
    return await inbox.review(*id_of(request), given)


def id_of(request: web.Request) -> tuple[str, int]:
    if not (parsed := parse_id(request.match_info["id"])):
        raise HttpError(404, "not found")
    return parsed
