"""Checkpoints, exports, forks, erasure and holds over HTTP."""

from collections.abc import AsyncIterator, Coroutine
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from pydantic import TypeAdapter

from agentlog.audit.bundle import last_turns
from agentlog.audit.chain import Tampered
from agentlog.audit.checkpoints import find_checkpoint
from agentlog.audit.erasure_plan import PlanChanged, Scope
from agentlog.audit.filters import REPEATABLE, Filters
from agentlog.audit.fork import Changes
from agentlog.audit.holds import HoldRequest, list_holds
from agentlog.audit.intact import check_turns
from agentlog.audit.source import Source
from agentlog.catalog.problems import validate
from agentlog.errors import Unavailable, UserError
from agentlog.log.runs import RunRow
from agentlog.log.search import RunFilter
from agentlog.protocol import ADMIN_PATH
from agentlog.web.service import Route, Service
from agentlog.web.team.feed import existing_run
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, query_of, read_json

T = TypeVar("T")

_SCOPE, _CHANGES = TypeAdapter(Scope), TypeAdapter(Changes)
_FILTERS, _HOLD = TypeAdapter(Filters), TypeAdapter(HoldRequest)


def routes(service: Service) -> list[Route]:
    evidence = Evidence(service)
    hold, release = partial(evidence.hold, release=False), partial(evidence.hold, release=True)
    return [
        _route(
            "GET", "checkpoints/{number}", evidence.checkpoint, Role.readonly, "A checkpoint, by number or `latest`"
        ),
        _route("GET", "runs/{id}/export", evidence.export, Role.operator, "A run with its proof, as JSON Lines"),
        _route("POST", "runs/{id}/forks", evidence.fork, Role.admin, "Fork a run from one of its steps", Changes),
        _route("POST", "erasures/preview", evidence.preview, Role.admin, "What an erasure would do", Scope),
        _route("POST", "erasures", evidence.erase, Role.admin, "Erase a run, or those that match the filters", Scope),
        _route("GET", "export", evidence.export_many, Role.operator, "Runs that match, with proof", query=Filters),
        _route("GET", "holds", evidence.holds, Role.operator, "The legal holds in force"),
        _route("POST", "holds", hold, Role.admin, "Keep runs from erasure", HoldRequest),
        _route("POST", "holds/release", release, Role.admin, "Release a hold", HoldRequest),
        _route("POST", "rebuild", evidence.rebuild, Role.admin, "Make the derived tables again from the log"),
    ]


def _route(
    method: str, path: str, handler: Any, role: Role, summary: str, body: Any = None, query: Any = None
) -> Route:
    return Route(method, f"{ADMIN_PATH}/{path}", handler, "admin", role, summary, body, query)


async def send_export(service: Service, request: web.Request, caller: Caller, run_id: str) -> web.StreamResponse:
    try:
        await check_turns(service.runtime.store, await existing_run(service.runtime.store, run_id))
    except Tampered as fault:
        raise HttpError(409, f"the record does not verify, so it cannot be exported: {fault}") from None
    await service.runtime.reads.note_with_earlier_turns(caller.name, "export", run_id)
    operations = service.operations(caller.name)
    await operations.sign(run_id)
    return await _send_lines(request, run_id, operations.export(run_id))


async def _send_lines(request: web.Request, name: str, lines: AsyncIterator[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/jsonl; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{name}.jsonl"',
            "Cache-Control": "no-store",
        }
    )
    await response.prepare(request)
    try:
        async for line in lines:
            await response.write(line)
    except (Unavailable, Tampered, ConnectionError):  # the file has no seal, so its download must not seem complete
        if request.transport:
            request.transport.close()
    return response


async def _mistakes_as_400(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except PlanChanged as error:
        raise HttpError(409, str(error)) from None
    except UserError as error:
        raise HttpError(400, str(error)) from None


class Evidence:
    def __init__(self, service: Service) -> None:
        self._service, self._store = service, service.runtime.store

    async def checkpoint(self, request: web.Request, caller: Caller) -> web.Response:
        number, found = request.match_info["number"], None
        if number == "latest":
            await self._service.operations(caller.name).sign()
            found = await find_checkpoint(self._store)
        elif number.isascii() and number.isdigit() and len(number) < 19 and int(number):
            found = await find_checkpoint(self._store, int(number))
        if not found:
            raise HttpError(404, "checkpoint not found")
        return json_response(found)

    async def export(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        return await send_export(self._service, request, caller, request.match_info["id"])

    async def export_many(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        only = validate(_FILTERS, query_of(request, REPEATABLE)).checked()
        operations = self._service.operations(caller.name)
        if only == RunFilter():
            raise HttpError(400, "give at least one filter")
        await _mistakes_as_400(operations.check(only))
        await operations.sign()

        async def noted() -> AsyncIterator[RunRow]:
            async for run in last_turns(operations.each(only)):
                await self._service.runtime.reads.note_with_earlier_turns(caller.name, "export", run.id)
                yield run

        return await _send_lines(request, "runs", operations.export_many(noted()))

    async def holds(self, request: web.Request, caller: Caller) -> web.Response:
        return json_response({"holds": await list_holds(self._store)})

    async def hold(self, request: web.Request, caller: Caller, *, release: bool) -> web.Response:
        asked, operations = validate(_HOLD, await read_json(request)), self._service.operations(caller.name)
        return json_response({"holds": await _mistakes_as_400(operations.hold(asked, release=release))})

    async def fork(self, request: web.Request, caller: Caller) -> web.Response:
        run_id, changes = request.match_info["id"], validate(_CHANGES, await read_json(request))
        await existing_run(self._store, run_id)
        await self._service.runtime.reads.note_with_earlier_turns(caller.name, "fork", run_id)
        source = await Source.stored(self._store, run_id)
        fork_id = await _mistakes_as_400(self._service.operations(caller.name).fork(source, changes))
        return json_response({"run_id": fork_id}, 202, {"Location": f"/runs/{fork_id}"})

    async def preview(self, request: web.Request, caller: Caller) -> web.Response:
        scope = validate(_SCOPE, await read_json(request))
        return json_response(asdict(await _mistakes_as_400(self._service.operations(caller.name).plan_erasure(scope))))

    async def erase(self, request: web.Request, caller: Caller) -> web.Response:
        scope = validate(_SCOPE, await read_json(request))
        return json_response(asdict(await _mistakes_as_400(self._service.operations(caller.name).erase(scope))))

    async def rebuild(self, request: web.Request, caller: Caller) -> web.Response:
        await self._service.operations(caller.name).rebuild()
        return json_response({"rebuilt": True})
