"""The runtime: a store that is open for writing, the engine over it, and their jobs, from start to stop."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic

from agentlog.audit.checkpoints import Signer, sign_new_events
from agentlog.audit.erasure import Eraser
from agentlog.audit.fork import journal_after_wait
from agentlog.audit.reads import Reads
from agentlog.audit.refusals import Refusals
from agentlog.background import Job, retry_while_unavailable
from agentlog.catalog.config import Config
from agentlog.engine.engine import Engine
from agentlog.engine.team.history import History
from agentlog.engine.team.runs import Teams
from agentlog.engine.team.sessions import TeamSessions
from agentlog.errors import Unavailable
from agentlog.log.keys import load_keys
from agentlog.log.location import Location
from agentlog.runtime.definitions import Purpose, configure
from agentlog.runtime.jobs import common_jobs, server_jobs
from agentlog.runtime.notices.sender import Notices
from agentlog.runtime.telemetry import job as telemetry

START_WAIT_SECONDS = 30  # a node whose port is open waits for PostgreSQL to return


@dataclass(frozen=True, kw_only=True)
class TeamSettings:
    """The flags of `agentlog serve` that concern the team API's history and sessions."""

    history: Path | None = None
    history_prompt_limit: int | None = None
    history_final_limit: int | None = None
    session_ttl: float | None = None
    max_sessions: int | None = None


class Runtime:
    """Handlers and commands read the store and the catalog, and act through operations. They never use `engine`."""

    def __init__(self, location: Location, engine: Engine, config: Config, teams: Teams, history: History | None):
        self.location, self.engine, self.config, self.teams, self.history = location, engine, config, teams, history
        self.store, self.keys, self.catalog, self.hubs = engine.store, engine.keys, engine.catalog, engine.hubs
        self.signer, self.eraser, self.refusals = Signer(self.keys), Eraser(self.store), Refusals(self.store)
        self.submit = engine.admissions.submit  # a partner's call; not wrapped, because every call takes this path
        self.on_run_end, self.capacity = engine.driver.on_end, engine.capacity
        self.reads = Reads(self.store)
        self.notices = Notices(self.catalog, engine.http, lambda: self.config.server)
        self.serving = False
        self.is_told_to_stop: Callable[[], bool] = lambda: False
        engine.waits.fork_journal = partial(journal_after_wait, self.store)

    @property
    def public_url(self) -> str:
        return self.engine.public_url

    async def start_serving(self, url: str) -> None:
        """Recover unfinished runs, and start a server's jobs. A one-off command does neither."""
        self.engine.public_url, self.serving = self.public_url or url, True
        deadline = monotonic() + (START_WAIT_SECONDS if self.location.database_url else 0)

        def give_up() -> bool:
            """A stop does not cancel the start, since the runs that it has recovered must be drained."""
            return self.is_told_to_stop() or monotonic() >= deadline

        if self.history:
            await retry_while_unavailable(self.history.start, give_up)
        await retry_while_unavailable(self._recover, give_up)
        for name, job in server_jobs(self).items():
            self.supervise(name, job)

    async def _recover(self) -> None:
        try:  # before any event that they must not miss
            await self.notices.begin()
            await telemetry.begin(self.store)
        except Unavailable:
            if self.location.database_url:  # SQLite on a full disk still serves reads, and their jobs begin later
                raise
        await self.engine.recovery.at_start()

    def supervise(self, name: str, job: Job) -> None:
        self.engine.background.supervise(name, job)

    async def is_ready(self) -> bool:
        """Whether a new call would be taken. One owner's being held back does not count: it would be on any node."""
        return self.engine.admissions.open and not self.capacity.full and await self.store.takes_writes()

    async def drain(self) -> None:
        await self.engine.drain(self.config.server.drain_seconds)

    async def close(self) -> None:
        """Signing comes last, so that no event of this process is left without a checkpoint."""
        await self.engine.close()
        await self.refusals.record()
        with suppress(Unavailable):  # the next process that writes will sign them
            await sign_new_events(self.store, self.signer)


@asynccontextmanager
async def open_runtime(
    location: Location,
    purpose: Purpose,
    config: Config | None = None,
    *,
    demo: bool = False,
    settings: TeamSettings | None = None,
) -> AsyncIterator[Runtime]:
    """Raises `InUse` if another process holds the folder. The purpose decides what `config` and `demo` change."""
    in_force, settings = config or Config(), settings or TeamSettings()
    if purpose in ("serve", "run", "fork"):  # the text in a log that was moved can still be erased
        location.require_not_migrated()
    upgrade = purpose != "sign"  # `export` and `checkpoint` must leave an old store in its format
    async with location.open(write=True, upgrade=upgrade) as store:
        engine = Engine(store, await load_keys(store, location.data_dir), in_force)
        teams = Teams(engine, TeamSessions(engine, settings.session_ttl, settings.max_sessions), in_force)
        cuts = settings.history_prompt_limit, settings.history_final_limit
        history = History(engine, settings.history, *cuts) if settings.history else None
        runtime = Runtime(location, engine, in_force, teams, history)
        try:
            teams.definitions = await configure(engine, location, purpose, config, demo)
            if purpose == "serve":
                await engine.hubs.prepare()
            for name, job in common_jobs(runtime).items():
                engine.background.supervise(name, job)
            yield runtime
        finally:
            await runtime.close()
