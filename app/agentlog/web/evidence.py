"""Checkpoints, exports, forks and erasure over HTTP, and the chores that go with them."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar

from aiohttp import web
from pydantic import TypeAdapter

from agentlog.audit import checkpoints
from agentlog.audit.chain import Tampered
from agentlog.audit.checkpoints import Signer, cover, find_checkpoint, sign_news
from agentlog.audit.erasure import Eraser
from agentlog.audit.erasure_plan import Scope, plan_erasure
from agentlog.audit.export import export_lines
from agentlog.audit.fork import Changes, start_fork
from agentlog.audit.source import Source
from agentlog.catalog.problems import validate
from agentlog.errors import Unavailable, UserError
from agentlog.log.runs import find_run
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, read_json

T = TypeVar("T")

PREFIX = "/admin/v1"
LONGEST_RETENTION_INTERVAL = 3600
_SCOPE, _CHANGES = TypeAdapter(Scope), TypeAdapter(Changes)


async def routes(service: Service) -> list[Route]:
    evidence = Evidence(service)
    evidence.start_chores()
    table: list[tuple[Any, ...]] = [
        ("GET", "checkpoints/{number}", evidence.checkpoint, Role.readonly, "A checkpoint, by number or `latest`"),
        ("GET", "runs/{id}/export", evidence.export, Role.operator, "A run with its proof, as JSON Lines"),
        ("POST", "runs/{id}/forks", evidence.fork, Role.admin, "Fork a run from one of its steps", Changes),
        ("POST", "erasures/preview", evidence.preview, Role.admin, "What an erasure would do", Scope),
        ("POST", "erasures", evidence.erase, Role.admin, "Erase a run, a conversation or a company's runs", Scope),
        ("POST", "rebuild", evidence.rebuild, Role.admin, "Make the derived tables again from the log"),
    ]
    return [Route(row[0], f"{PREFIX}/{row[1]}", row[2], "admin", *row[3:]) for row in table]


async def send_export(service: Service, request: web.Request, run_id: str) -> web.StreamResponse:
    store, keys = service.engine.store, service.engine.keys
    await _require_run(service, run_id)
    await cover(store, Signer(keys), run_id)
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/jsonl; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{run_id}.jsonl"',
            "Cache-Control": "no-store",
        }
    )
    await response.prepare(request)
    with suppress(Unavailable, Tampered, ConnectionError):  # what was sent has no seal, and does not verify
        async for line in export_lines(store, keys, run_id):
            await response.write(line)
    return response


async def _require_run(service: Service, run_id: str) -> None:
    if not await find_run(service.engine.store, run_id):
        raise HttpError(404, "run not found")


async def _refusing(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except UserError as error:
        raise HttpError(400, str(error)) from None


class Evidence:
    def __init__(self, service: Service) -> None:
        self._service, self._engine, self._store = service, service.engine, service.engine.store
        self._signer = Signer(self._engine.keys)
        self._eraser = Eraser(self._store)

    def start_chores(self) -> None:
        engine = self._engine
        engine.background.every(checkpoints.INTERVAL, partial(sign_news, self._store, self._signer))
        engine.resources.push_async_callback(self._sign_last)
        engine.background.spawn(self._eraser.finish_interrupted())
        if days := engine.server.retention_days:
            interval = min(LONGEST_RETENTION_INTERVAL, max(0.1, days * 86400 / 10))
            engine.background.every(interval, partial(self._eraser.enforce_retention, days))

    async def checkpoint(self, request: web.Request, caller: Caller) -> web.Response:
        number, found = request.match_info["number"], None
        if number == "latest":
            await cover(self._store, self._signer)
            found = await find_checkpoint(self._store)
        elif number.isascii() and number.isdigit() and len(number) < 19 and int(number):
            found = await find_checkpoint(self._store, int(number))
        if not found:
            raise HttpError(404, "checkpoint not found")
        return json_response(found)

    async def export(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        return await send_export(self._service, request, request.match_info["id"])

    async def fork(self, request: web.Request, caller: Caller) -> web.Response:
        run_id, changes = request.match_info["id"], validate(_CHANGES, await read_json(request))
        await _require_run(self._service, run_id)
        fork_id = await _refusing(start_fork(self._engine, await Source.stored(self._store, run_id), changes))
        return json_response({"run_id": fork_id}, 202, {"Location": f"/runs/{fork_id}"})

    async def preview(self, request: web.Request, caller: Caller) -> web.Response:
        scope = validate(_SCOPE, await read_json(request))
        return json_response(asdict(await _refusing(plan_erasure(self._store, scope))))

    async def erase(self, request: web.Request, caller: Caller) -> web.Response:
        scope = validate(_SCOPE, await read_json(request))
        return json_response(asdict(await _refusing(self._to_the_end(self._eraser.erase(scope, caller.name)))))

    async def rebuild(self, request: web.Request, caller: Caller) -> web.Response:
        await self._to_the_end(self._store.rebuild())
        return json_response({"rebuilt": True})

    async def _to_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        """It goes on if the client leaves, and stops with the server."""
        task = asyncio.create_task(work)

        async def own() -> None:
            with suppress(UserError, Unavailable):  # the client is told
                await task

        self._engine.background.spawn(own())
        return await asyncio.shield(task)

    async def _sign_last(self) -> None:
        with suppress(Unavailable):
            await sign_news(self._store, self._signer)
