"""Bugs to plant in the servers, each with the promise that the checker must then find broken."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import aiosqlite

from agentlog.catalog.catalog import Catalog
from agentlog.engine.approvals import Approvals
from agentlog.engine.live import LiveJournal
from agentlog.engine.recovery import Recovery
from agentlog.engine.run import Run
from agentlog.log import appender
from agentlog.log.keys import Keys
from agentlog.log.postgres.index import PostgresIndex
from agentlog.log.sqlite import SqliteStore
from agentlog.outbound import verdicts
from agentlog.web.mcp import endpoint
from agentlog.web.team import feed
from tools.drills.evidence import Promise


class Bug(NamedTuple):
    breaks: Promise
    owner: Any
    name: str
    instead: Callable[..., Any]  # is given the real function, then its arguments
    nodes: int = 1
    power_cuts: bool = False

    def plant(self) -> None:
        real = getattr(self.owner, self.name)
        setattr(self.owner, self.name, lambda *arguments, **options: self.instead(real, *arguments, **options))


def _drop_the_wal(real: Any, folder: Path, **options: Any) -> Any:
    (folder / "events.db-wal").unlink(missing_ok=True)
    return real(folder, **options)


def _take_for_a_read(real: Any, journal: Any, step: Any) -> Any:
    step.writes = False
    return real(journal, step)


def _step_back(real: Any, *arguments: Any) -> Any:
    cursor = real(*arguments)
    return cursor._replace(seq=max(0, cursor.seq - 1))


def _add_to_the_prompt(real: Any, run: Any, step: str, agent: Any, message: Any, **options: Any) -> Any:
    return real(run, step, agent, [*message, " (not on the record)"], **options)


def _never_flush(real: Any, connection: Any, script: str) -> Any:
    return real(connection, script.replace("synchronous = FULL", "synchronous = OFF"))


def _overlook_a_cut(real: Any, completion: Any, request: Any, *, in_calls: bool) -> Any:
    return None if bool(completion.message.calls) == in_calls else real(completion, request)


async def _do_nothing(real: Any, *arguments: Any) -> None:
    pass


async def _fail_afterwards(real: Any, *arguments: Any) -> None:
    await real(*arguments)
    raise RuntimeError("a planted bug")


BUGS = {
    "lost-commits": Bug(Promise.KEPT, SqliteStore, "open", _drop_the_wal),
    "unflushed-commits": Bug(Promise.KEPT, aiosqlite.Connection, "executescript", _never_flush, power_cuts=True),
    "forgotten-ids": Bug(
        Promise.ONE_RUN, Keys, "run_id", lambda real, keys, app, id, *_: real(keys, app, id, os.getpid())
    ),
    "skipped-event": Bug(Promise.STREAMS, feed, "cursor_of", lambda real, request: real(request) and real(request) + 1),
    "repeated-event": Bug(Promise.STREAMS, endpoint, "read_cursor", _step_back),
    "resent-write": Bug(Promise.ONE_WRITE, LiveJournal, "unrecorded", _take_for_a_read),
    "cut-answer": Bug(Promise.WHOLE, verdicts, "_why_cut", partial(_overlook_a_cut, in_calls=False)),
    "cut-call": Bug(Promise.ASKED, verdicts, "_why_cut", partial(_overlook_a_cut, in_calls=True)),
    "skipped-approval": Bug(Promise.APPROVED, Approvals, "is_needed", lambda *_: False),
    "unscrubbed-files": Bug(Promise.ERASED, SqliteStore, "scrub", _do_nothing),
    "unscrubbed-index": Bug(Promise.ERASED, PostgresIndex, "_drop_marked", _do_nothing, nodes=3),
    "no-recovery": Bug(Promise.ENDS, Recovery, "recover", _do_nothing),
    "logged-crash": Bug(Promise.SOUND, Recovery, "_recover", _fail_afterwards),
    "unchained-hash": Bug(Promise.VERIFIES, appender, "event_hash", lambda real, _, *rest: real(bytes(32), *rest)),
    "unrecorded-input": Bug(Promise.REPLAYS, Run, "ask", _add_to_the_prompt),
    "stale-catalog": Bug(Promise.REVOKED, Catalog, "keep_current", _do_nothing, nodes=3),
}
