"""Spending in the admin API."""

from datetime import date
from functools import partial
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field, TypeAdapter

from agentlog.catalog.fields import Definition, Id
from agentlog.catalog.problems import validate
from agentlog.errors import UserError
from agentlog.log.spending import DIMENSIONS, UsageQuery, UsageRow
from agentlog.projections.usage import usage_csv, usage_json
from agentlog.protocol import ADMIN_PATH
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, query_of

_DIMENSION = f"({'|'.join(DIMENSIONS)})"


class UsageRequest(Definition):
    by: Annotated[str, Field(pattern=f"^{_DIMENSION}(,{_DIMENSION})*$")] = "company,month"
    app: Annotated[str, Field(max_length=256)] | None = None
    company: Id | None = None
    since: date = date.min
    until: date = date.max
    format: Literal["json", "csv"] = "json"


USAGE_REQUEST = TypeAdapter(UsageRequest)


def routes(service: Service) -> list[Route]:
    summary = "Calls to models, with their tokens and cost"
    return [
        Route(
            "GET", f"{ADMIN_PATH}/usage", partial(_usage, service), "admin", Role.operator, summary, query=UsageRequest
        )
    ]


async def _usage(service: Service, request: web.Request, caller: Caller) -> web.Response:
    given = query_of(request, ["by"])
    if "by" in given:
        given["by"] = ",".join(given["by"])
    asked = validate(USAGE_REQUEST, given)
    by, rows = await sum_usage(service, caller, asked)
    if asked.format == "csv":
        return web.Response(text=usage_csv(by, rows), content_type="text/csv", headers={"Cache-Control": "no-store"})
    return json_response(usage_json(by, rows), headers={"Cache-Control": "no-store"})


async def sum_usage(service: Service, caller: Caller, asked: UsageRequest) -> tuple[tuple[str, ...], list[UsageRow]]:
    """The dimensions, and the rows by them."""
    by = tuple(dict.fromkeys(asked.by.split(",")))
    query = UsageQuery(by, asked.app, asked.company, asked.since, asked.until)
    try:
        return by, await service.operations(caller.name).usage(query)
    except UserError as error:
        raise HttpError(400, str(error)) from None
