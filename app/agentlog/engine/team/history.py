"""`--history`: the successful runs of the team API, served and copied to a file.

A history is the records that its file held when it was first used, and then the report `successes` from that point of
the log on. So every node gives the same records and indexes, and a lost file is written again.
"""

import asyncio
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from agentlog import limits
from agentlog.engine.engine import Engine
from agentlog.engine.team.history_file import (
    append_record,
    file_lock,
    lines_backwards,
    open_private,
    parse_record,
    repair_last_line,
    scrub_histories,
)
from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import Conflict
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json, Nothing
from agentlog.log.events import history as events
from agentlog.log.events.audit import ERASURES, STREAM_ERASED
from agentlog.log.reports import SUCCESSES
from agentlog.log.runs import find_run
from agentlog.log.store import PAGE
from agentlog.log.successes import count_successes, successes, successes_before
from agentlog.log.teams import outline
from agentlog.projections.record import Record
from agentlog.projections.team import history_record, without_text

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
IMPORT_RECORDS, IMPORT_BYTES = 2048, limits.MIB  # in one commit


class History:
    def __init__(self, engine: Engine, path: Path, prompt_chars: int | None, final_chars: int | None) -> None:
        self._engine, self._store, self._path = engine, engine.store, path.resolve()
        self._chars = prompt_chars, final_chars
        self._name = engine.keys.digest("history", str(self._path))
        self._stream = f"history/{self._name}"
        self._imported = events.Numbering(records=0, index=0)
        self._earlier = 0  # the number of successes that came before this history
        self._written: int | None = None  # the number of the last success that is known to be in the file
        self._due = asyncio.Event()
        self._waiting: list[asyncio.Event] = []

    async def start(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with open_private(self._path) as file:
                if not await self._store.last(self._stream):
                    await self._import(file)
        except OSError as error:
            raise UserError(f"cannot use the history file {self._path}: {error.strerror}") from None
        (opened,) = await self._store.rows(self._stream, limit=1)
        self._imported = opened.event().envelope
        self._earlier = await successes_before(self._store, opened.position)
        self._engine.driver.on_end.append(self._on_run_ended)
        self._store.follower.after_round.append(self._due.set)  # for the runs that end on other nodes

    async def count(self) -> int:
        return self._imported["records"] + await count_successes(self._store) - self._earlier

    async def recent(self, limit: int) -> list[Json]:
        """Newest first."""
        await self.catch_up()
        last = await count_successes(self._store)
        wanted = min(limit, last - self._earlier)
        found = await successes(self._store, last - wanted, wanted)
        records = [await self._run_record(run_id, number + self._index_offset) for number, run_id in reversed(found)]
        if wanted := min(limit - len(records), self._imported["records"]):
            imports = await self._store.read(f"{self._stream}/imported", self._imported["records"] - wanted, wanted)
            records += [await self._imported_record(event) for event in reversed(imports)]
        return records

    async def catch_up(self) -> None:
        """Wait until the runs that have ended are in the file, or that has been tried."""
        self._waiting.append(done := asyncio.Event())
        self._due.set()
        await done.wait()

    @property
    def _index_offset(self) -> int:
        """What to add to a success's number, to get the index of its record."""
        return self._imported["index"] - self._earlier

    def _on_run_ended(self, ended: Record) -> None:
        if ended.origin.kind == "operator":
            self._due.set()

    async def _run_record(self, run_id: str, index: int) -> Json:
        return history_record(Record.of(await outline(self._store, run_id, replies=True)), index, *self._chars)

    async def _imported_record(self, event: AnyEvent) -> Json:
        if "run" in event.envelope:
            return await self._run_record(event.envelope["run"], event.envelope["index"])
        return dict(event.content["record"]) if event.content else without_text(event.envelope)

    async def _import(self, file: BinaryIO) -> None:
        """Put the file's records on the log. Of a run that is there already, no text is copied."""
        path = events.HistoryPath(file=str(self._path))
        await self._store.record(events.HISTORIES, events.HISTORY_LISTED, events.HistoryName(name=self._name), path)
        imported = f"{self._stream}/imported"
        while not await self._store.last(self._stream):
            with suppress(Conflict):  # another node is importing too, so go on from where it has come
                await self._import_rest(file, imported)
                break
        last, appender = await self._store.last(imported), self._store.appender(self._stream)
        if last and STREAM_ERASED.matches(last):  # an earlier start died here, and the imports were erased since
            (last,) = await self._store.read(last.stream, last.seq - 2, limit=1)
        numbering = events.Numbering(records=last.seq if last else 0, index=last.envelope["index"] if last else 0)
        appender.append(events.HISTORY_OPENED, numbering, Nothing())
        with suppress(Conflict):
            await appender.durable()

    async def _import_rest(self, file: BinaryIO, stream: str) -> None:
        """Commit a part at a time. The nth record is the nth event, so an import that was cut short can go on."""
        last = await self._store.last(stream)
        if last and STREAM_ERASED.matches(last):
            return
        appender, index = self._store.appender(stream, last), last.envelope["index"] if last else 0
        committed_to = file.seek(0)
        for record in islice(filter(None, map(parse_record, file)), appender.seq, None):
            given, run_id = record.get("index"), record.get("run_id")
            index = given if type(given) is int and index < given < 2**53 else index + 1
            run = await find_run(self._store, run_id) if isinstance(run_id, str) and run_id.isalnum() else None
            if run and run.status == "completed":
                envelope, kept = events.ImportedAs(index=index, run=run.id), {}
            else:
                envelope, kept = events.ImportedAs(index=index), record | {"index": index}
            appender.append(events.HISTORY_IMPORTED, envelope, events.Imported(record=kept))
            if appender.seq - appender.committed >= IMPORT_RECORDS or file.tell() - committed_to >= IMPORT_BYTES:
                await appender.durable()
                committed_to = file.tell()
        await appender.durable()

    async def keep_file_current(self) -> None:
        while True:
            self._due.clear()
            waiting, self._waiting = self._waiting, []
            retry_in: float | None = RETRY_SECONDS
            try:
                await self._store.follower.catch_up(SUCCESSES)
                await self._write()
                retry_in = None
            except Unavailable:
                pass
            except Exception:
                logger.exception("the history file is behind")
            for done in waiting:
                done.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(retry_in):
                    await self._due.wait()

    async def _write(self) -> None:
        """Append what the file lacks. Nodes may share it, so its own last line says where to go on."""
        if await count_successes(self._store) == self._written:
            return
        async with file_lock(self._path):
            with open_private(self._path) as file:
                repair_last_line(file)
                if not file.seek(0, os.SEEK_END):
                    async for event in self._store.events(f"{self._stream}/imported"):
                        if event.seq <= self._imported["records"]:
                            append_record(file, await self._imported_record(event))
                number = await self._last_success_in(lines_backwards(file))
                while page := await successes(self._store, number):
                    for number, run_id in page:
                        append_record(file, await self._run_record(run_id, number + self._index_offset))
                    if len(page) < PAGE:
                        break
        self._written = number

    async def _last_success_in(self, lines: Iterable[bytes]) -> int:
        """The number of the last success among these lines, which come last first."""
        for record in filter(None, map(parse_record, lines)):
            if type(index := record.get("index")) is not int or "run_id" not in record:
                continue
            if (number := min(index, 2**53) - self._index_offset) <= self._earlier:
                break
            if await successes(self._store, number - 1, limit=1) == [(number, record["run_id"])]:
                return number
        return self._earlier


async def follow_erasures(engine: Engine) -> None:
    """Keep erased text out of this machine's history files, whoever erased it and whether or not we were up."""
    last = await engine.store.last(ERASURES)
    seen = last.seq - 1 if last else 0
    while True:
        try:
            latest = (await engine.store.next(ERASURES, seen))[-1].seq
            await scrub_histories(engine.store)
            seen = latest
        except (Unavailable, UserError) as error:
            logger.error("erased text may remain in a history file: %s", error)
            await asyncio.sleep(10)
