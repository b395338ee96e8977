"""Operations done in this process, for a server's handlers and for a command that has the folder to itself."""

import asyncio
from collections.abc import AsyncIterator

from agentlog.audit.checkpoints import cover
from agentlog.audit.erasure import LEFTOVERS_ACTOR
from agentlog.audit.erasure_plan import ErasurePlan, Scope
from agentlog.audit.fork import Changes, erased_run_in, start_fork
from agentlog.audit.holds import HoldRequest, Holds
from agentlog.audit.source import Source
from agentlog.catalog.config import Config
from agentlog.engine.admission import Admitted
from agentlog.engine.team.runs import RunRequest
from agentlog.errors import UserError
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json
from agentlog.log.events.decisions import Ruling
from agentlog.log.runs import last_turn
from agentlog.projections.record import Record
from agentlog.projections.team import public_event
from agentlog.runtime.queries import Queries
from agentlog.runtime.runtime import Runtime


class LocalOperations(Queries):
    """`Operations` says what each one does. `config` is a command's file, whose definitions its forks take."""

    def __init__(self, runtime: Runtime, actor: str, config: Config | None = None) -> None:
        super().__init__(runtime.store, runtime.location.data_dir, runtime.keys, runtime.catalog)
        self._runtime, self._engine = runtime, runtime.engine
        self._actor, self._config = actor, config

    async def start(
        self, request: RunRequest, idempotency_key: str | None = None, continues: str | None = None
    ) -> Admitted:
        if not self._runtime.serving:
            await self._check_command_run(request)
        admitted = await self._runtime.teams.start(self._actor, request, idempotency_key, continues)
        await self._runtime.reads.note_continuation(self._actor, admitted.events[0].envelope)
        return admitted

    async def follow(self, run_id: str) -> AsyncIterator[Json]:
        (accepted,) = await self.store.read(run_id, limit=1)
        record = Record(accepted)
        yield public_event(record, accepted)
        while not (record.ended or record.needs_caller):
            for event in await self._next_events(record):
                record.add(event)
                yield public_event(record, event)

    async def cancel(self, run_id: str, detail: str | None = None) -> None:
        detail = detail or f"cancelled by {self._actor}"
        await self._engine.background.shield(self._engine.cancel(run_id, detail, self._actor))

    async def fork(self, source: Source, changes: Changes) -> str:
        async def start() -> str:
            run_id = await start_fork(self._engine, source, changes, self._actor, self._config)
            if erased := await erased_run_in(self.store, source):  # just now, by an erasure that saw no fork yet
                await self._runtime.eraser.erase(Scope(run=erased), LEFTOVERS_ACTOR)
            return run_id

        return await self._engine.background.shield(start())

    async def decide(self, run_id: str, request: int, ruling: Ruling, reason: str) -> Record:
        """Approve or reject. Only a server is asked to, since the actor must be a person that it knows."""

        async def decide_and_wake() -> Record:
            record = await self._engine.decisions.decide(run_id, request, ruling, self._actor, reason)
            await self._engine.waits.end(run_id)  # if it cannot go on at once, it is due, and is tried again
            return record

        return await self._engine.background.shield(decide_and_wake())

    async def review(self, run_id: str, doubt: int, happened: bool, reason: str) -> Record:
        return await self._engine.decisions.review(run_id, doubt, happened, self._actor, reason)

    async def erase(self, scope: Scope) -> ErasurePlan:
        await self.check(scope.checked())
        return await self._engine.background.shield(self._runtime.eraser.erase(scope, self._actor, self.each))

    async def hold(self, request: HoldRequest, *, release: bool = False) -> list[Json]:
        holds = Holds(self.store, await self.keys(), await self.catalog(), self._actor)

        async def release_and_erase() -> list[Json]:
            released = await holds.release(request)
            await self._runtime.eraser.erase_leftovers()
            return released

        return await self._engine.background.shield(release_and_erase() if release else holds.place(request))

    async def rebuild(self) -> None:
        await self._engine.background.shield(self.store.rebuild())

    async def sign(self, stream: str | None = None) -> None:
        await cover(self.store, self._runtime.signer, stream)

    async def _check_command_run(self, request: RunRequest) -> None:
        """Refuse a command's run that only a server could finish, that has no agents, or that mixes two catalogs."""
        teams = self._runtime.teams
        if request.app and teams.definitions is not self._runtime.catalog:
            raise UserError("--app uses the hubs and grants of this folder's catalog: leave out --config and --demo")
        session = await teams.sessions.find(request.session_id) if request.session_id else None
        last = await last_turn(self.store, session.conversation) if session else None
        if last and last.status == "running":
            raise UserError(f"run {last.id} of this session is unfinished: only `agentlog serve` can finish it")
        if not teams.agents(session):
            raise UserError("there are no agents to run: give --config or --demo")

    async def _next_events(self, record: Record) -> list[AnyEvent]:
        """A command recovers nothing, so it must not wait for a run that has paused or been dropped."""
        if self._runtime.serving:
            return await self.store.next(record.id, record.last.seq)
        if record.paused:
            raise UserError(f"run {record.id} is waiting: only `agentlog serve` can finish it")
        page = asyncio.create_task(self.store.next(record.id, record.last.seq))
        dropped = asyncio.create_task(self._engine.driver.dropped.wait())
        await asyncio.wait([page, dropped], return_when=asyncio.FIRST_COMPLETED)
        dropped.cancel()
        if page.cancel():
            raise UserError("the log cannot be written: `agentlog serve` will finish the run once it can")
        return page.result()
