"""An engine over a log of its own, for work that must leave the served log alone. Its runs come out as exports."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from agentlog.audit.export import export_lines
from agentlog.audit.fork import Changes, refuse_erased_text, start_fork
from agentlog.audit.source import Source
from agentlog.catalog.apply import apply_config
from agentlog.catalog.config import Config
from agentlog.engine.engine import Engine
from agentlog.engine.records import load_record
from agentlog.errors import UserError
from agentlog.log.events.catalog import FORK_ACTOR
from agentlog.log.keys import Keys
from agentlog.log.location import Location
from agentlog.log.sqlite_file import SMALL_CACHE
from agentlog.log.store import Store
from agentlog.log.vault import Vault
from agentlog.projections.record import Record
from agentlog.redaction import conceal
from agentlog.runtime.operations import COMMAND_ACTOR
from agentlog.runtime.queries import Queries, open_queries


class MemoryVault(Vault):
    """It writes no secret to disk. The keys of recorded agents are read from the log that recorded them."""

    def __init__(self, store: Store, keys: Keys, served: Queries | None) -> None:
        super().__init__(store, keys)
        self._served = served

    async def put(self, holder: str, secret: str) -> str:
        name = self.name(holder, secret)
        self._known[name] = conceal(secret)
        return name

    async def get(self, name: str) -> str | None:
        if name not in self._known and self._served:
            with suppress(UserError):  # a backup has no master key
                if secret := await Vault(self._served.store, await self._served.keys()).get(name):
                    self._known[name] = secret
        return self._known.get(name)


@asynccontextmanager
async def open_scratch(config: Config, served: Queries | None, folder: Path | None = None) -> AsyncIterator[Engine]:
    """Its catalog is the config. Without a `folder`, its log is deleted at the end.

    Its master key is made up and never stored, so that nothing it exports can pass for the served log's.
    """
    async with AsyncExitStack() as stack:
        folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="agentlog-")))
        store = await stack.enter_async_context(Location(folder).open(write=True))
        await store.execute(SMALL_CACHE)
        engine = Engine(store, Keys(os.urandom(32)), config)
        stack.push_async_callback(engine.close)
        engine.catalog.vault = MemoryVault(store, engine.keys, served)
        await engine.catalog.change(FORK_ACTOR, partial(apply_config, config=config))
        yield engine


async def until_idle(engine: Engine, run_id: str) -> None:
    """Wait until the run has ended or paused."""
    if task := engine.driver.tasks.get(run_id):
        await asyncio.wait([task])
    if engine.driver.dropped.is_set():
        raise UserError("the scratch log cannot be written: is its disk full?")


async def write_export(store: Store, keys: Keys, run_id: str, file: Path) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    draft = file.with_name(f".{run_id}.new")
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(b"".join([line async for line in export_lines(store, keys, run_id)]))
        draft.replace(file)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}") from None


async def fork_to_file(
    location: Location, source: Source, changes: Changes, config: Config | None
) -> tuple[Record, Path]:
    """For a fork that needs a file, while a server holds the log: it is exported to the working folder."""
    to_a_file = "a server holds the log, so the fork goes to a file"
    if Path.cwd().is_relative_to(location.data_dir.resolve()):
        raise UserError(f"{to_a_file}, which erasure does not reach: run this outside the data folder")
    if not os.access(".", os.W_OK):
        raise UserError(f"{to_a_file}: run this in a folder that you can write")
    async with open_queries(location) as served, open_scratch(config or Config(), served) as engine:
        await refuse_erased_text(served.store, source)
        run_id = await start_fork(engine, source, changes, COMMAND_ACTOR, config)
        await until_idle(engine, run_id)
        await write_export(engine.store, engine.keys, run_id, file := Path(f"fork-{run_id[:12]}.jsonl"))
        record = await load_record(engine.store, run_id)
    assert record
    return record, file
