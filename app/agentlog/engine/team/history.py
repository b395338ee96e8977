"""`--history`: the successful runs of the team API, numbered on the log and copied to a file.

The log holds the order and no text, so every node gives the same records, and a lost file is written again.
"""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import orjson

from agentlog.engine.engine import Engine
from agentlog.engine.team.history_file import lines_backwards, lock_of, mend, open_private, parsed, scrub_histories
from agentlog.errors import Unavailable, UserError
from agentlog.log.appender import Conflict
from agentlog.log.event import AnyEvent
from agentlog.log.events import Json, Nothing, OfRun
from agentlog.log.events import history as events
from agentlog.log.events.audit import ERASURES, STREAM_ERASED
from agentlog.log.events.runs import RUN_ENDED
from agentlog.log.runs import find_run
from agentlog.log.teams import endings, outline, position_of
from agentlog.projections.record import Record
from agentlog.projections.team import history_record, without_text

logger = logging.getLogger(__name__)

STRIDE = 20_000  # positions that one query looks through, and that a start may have to look through again


class History:
    def __init__(self, engine: Engine, path: Path, prompt_chars: int | None, final_chars: int | None) -> None:
        self._engine, self._store, self._path = engine, engine.store, path.resolve()
        self._chars = prompt_chars, final_chars
        self._name = engine.keys.digest("history", str(self._path))
        self._stream = f"history/{self._name}"
        self._imported = events.Numbering(records=0, index=0)
        self._scanned = self._written = 0  # a position in the log, and a `seq` of the stream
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
        self._imported = (await self._store.read(self._stream, limit=1))[0].envelope
        self._engine.driver.on_end.append(self._hear_of)
        self._engine.background.spawn(self._keep_current())

    async def count(self) -> int:
        return self._imported["records"] + (await self._head()).seq - 1

    async def recent(self, limit: int) -> list[Json]:
        await self.catch_up()
        found: list[AnyEvent] = []
        recorded, imported = (await self._head()).seq, self._imported["records"]
        for stream, first, last in ((self._stream, 1, recorded), (f"{self._stream}/imported", 0, imported)):
            if wanted := min(limit - len(found), last - first):
                found += reversed(await self._store.read(stream, last - wanted, wanted))
        return [await self._record(event) for event in found]

    async def catch_up(self) -> None:
        """Wait until the runs that have ended are in the file, or that has been tried."""
        self._waiting.append(done := asyncio.Event())
        self._due.set()
        await done.wait()

    def _hear_of(self, ended: Record) -> None:
        if "company" not in ended.accepted.envelope:
            self._due.set()

    async def _head(self) -> AnyEvent:
        head = await self._store.last(self._stream)
        assert head
        return head

    async def _record(self, event: AnyEvent) -> Json:
        if events.HISTORY_RECORDED.matches(event):
            run_id, index = event.envelope["run"], self._imported["index"] + event.seq - 1
        elif "run" in event.envelope:
            run_id, index = event.envelope["run"], event.envelope["index"]
        else:
            return dict(event.content["record"]) if event.content else without_text(event.envelope)
        return history_record(Record.of(await outline(self._store, run_id, replies=True)), index, *self._chars)

    async def _import(self, file: BinaryIO) -> None:
        """Put the file's records on the log. Of a run that is there already, no text is copied."""
        path = events.HistoryPath(file=str(self._path))
        await self._store.record(events.HISTORIES, events.HISTORY_LISTED, events.HistoryName(name=self._name), path)
        appender, index = self._store.appender(f"{self._stream}/imported"), 0
        file.seek(0)
        known: list[tuple[events.Origin, Json]] = []
        for record in filter(None, map(parsed, file)):
            given, run_id = record.get("index"), record.get("run_id")
            index = given if type(given) is int and index < given < 2**53 else index + 1
            run = await find_run(self._store, run_id) if isinstance(run_id, str) and run_id.isalnum() else None
            if run and run.status == "completed":
                known.append((events.Origin(index=index, run=run.id), {}))
            else:
                known.append((events.Origin(index=index), record | {"index": index}))
        for envelope, record in known:  # with no wait in between, so all are committed or none
            appender.append(events.HISTORY_IMPORTED, envelope, events.Imported(record=record))
        with suppress(Conflict):  # an earlier start, or another node, has done it
            await appender.durable()
        last, appender = await self._store.last(appender.stream), self._store.appender(self._stream)
        if last and STREAM_ERASED.matches(last):  # since a start that was cut short here
            (last,) = await self._store.read(last.stream, last.seq - 2, limit=1)
        numbering = events.Numbering(records=last.seq if last else 0, index=last.envelope["index"] if last else 0)
        appender.append(events.HISTORY_OPENED, numbering, Nothing())
        with suppress(Conflict):
            await appender.durable()

    async def _keep_current(self) -> None:
        """Other nodes end runs too, so it looks each second without being asked."""
        while True:
            self._due.clear()
            waiting, self._waiting = self._waiting, []
            try:
                await self._number()
                await self._write()
            except Unavailable:
                pass
            except Exception:
                logger.exception("the history file is behind")
            for done in waiting:
                done.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._due.wait()

    async def _number(self) -> None:
        """Record the runs that have ended since the last one that any node recorded."""
        settled = await self._store.settled()
        while self._scanned < settled:
            head = await self._head()
            marked = await self._marked(head)
            after = max(marked, self._scanned)
            until = min(after + STRIDE, settled)
            ended, appender = await endings(self._store, after, until), self._store.appender(self._stream, head)
            for run_id in (run_id for run_id, wanted in ended if wanted):
                appender.append(events.HISTORY_RECORDED, OfRun(run=run_id), Nothing())
            with suppress(Conflict):
                if not await appender.durable() and ended and until - marked >= STRIDE:
                    await self._store.record(
                        f"{self._stream}/passed", events.HISTORY_PASSED, OfRun(run=ended[-1][0]), Nothing()
                    )
                self._scanned = until

    async def _marked(self, head: AnyEvent) -> int:
        """The position up to which the log itself says that all is recorded."""
        marks = filter(None, [head, await self._store.last(f"{self._stream}/passed")])
        places = [(e.envelope["run"], RUN_ENDED.name) if "run" in e.envelope else (e.stream, e.type) for e in marks]
        return max([await position_of(self._store, *place) for place in places])

    async def _write(self) -> None:
        if (await self._head()).seq == self._written:
            return
        async with lock_of(self._path):
            with open_private(self._path) as file:
                mend(file)
                if not file.seek(0, 2):
                    await self._copy(file, f"{self._stream}/imported", 0)
                self._written = await self._copy(file, self._stream, await self._last_in(lines_backwards(file)))

    async def _last_in(self, lines: Iterable[bytes]) -> int:
        """The `seq` of the last record among these lines, which come last first."""
        for record in filter(None, map(parsed, lines)):
            if type(index := record.get("index")) is not int or "run_id" not in record:
                continue
            if (seq := index - self._imported["index"] + 1) <= 1:
                break
            found = await self._store.read(self._stream, min(seq, 2**53) - 1, limit=1)
            if found and found[0].envelope["run"] == record["run_id"]:
                return seq
        return 1

    async def _copy(self, file: BinaryIO, stream: str, after: int) -> int:
        async for event in self._store.events(stream, after):
            if not STREAM_ERASED.matches(event):
                file.write(orjson.dumps(await self._record(event), option=orjson.OPT_APPEND_NEWLINE))
            after = event.seq
        return after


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
