"""A connection pool that reconnects by itself, and gives each statement a deadline.

asyncpg's own pool does not serve here: it drops listeners, and ends a statement by asking the server to cancel it,
which a server that cannot be reached never does.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from itertools import count
from time import monotonic

import asyncpg

from agentlog.errors import Unavailable
from agentlog.log.appender import Conflict
from agentlog.log.migrations import FORMAT_VERSION
from agentlog.log.postgres.url import parse_url
from agentlog.log.store import InvalidWrite, Rows

logger = logging.getLogger(__name__)

WAIT_SECONDS = 5.0  # for a connection, and for a lookup
TRANSFER_SECONDS = 15.0  # for a commit, or pages of events
QUERY_SECONDS = 60.0
SETTINGS = {
    "agentlog.format": str(FORMAT_VERSION),  # see `check_format` in guards.sql
    "search_path": "agentlog",
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",  # a writer must see what was committed while it waited
    "enable_seqscan": "off",  # a plan made while a table was small is still in use when it is large
    "jit": "off",
    "idle_in_transaction_session_timeout": "10s",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "2",
}
_SET_ALL = "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) AS wanted (name, value)"
FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
# Errors that the statement itself causes, so that repeating it cannot help. The other failures are the database's.
_BAD_VALUES = (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError, asyncpg.ProgramLimitExceededError)
# The only refusals that mean another writer was first: a taken `seq`, a taken turn, and those with no constraint's
# name, for a run that another node drives and for one that is held.
_CONFLICTS = ("events_stream_seq_key", "runs_by_turn", None)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


async def connect(url: str, **settings: str) -> asyncpg.Connection:
    """The settings are made after connecting, since a pooler refuses nearly all of them at the start."""
    address = parse_url(url)
    connection = await asyncpg.connect(
        address.dsn, ssl=address.ssl, timeout=WAIT_SECONDS, server_settings={"application_name": "agentlog"}
    )
    wanted = address.settings | SETTINGS | settings
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            await connection.execute(_SET_ALL, list(wanted), list(wanted.values()))
        # Sums come back as plain numbers, as from SQLite.
        await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=_number)
    except BaseException:
        connection.terminate()
        raise
    return connection


def _number(text: str) -> float:
    return float(text) if "." in text else int(text)


@lru_cache(maxsize=512)
def numbered(sql: str) -> str:
    """The statement with `$1`, `$2`, ... in place of each `?` that is not in quotes."""
    numbers = count(1)
    return re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)


def storable(value: object) -> object:
    """Text that PostgreSQL would refuse becomes text that matches nothing."""
    return _UNSTORABLE.sub("\uffff", value) if isinstance(value, str) else value


class Connections:
    """Up to `size` connections, each made when it is first needed."""

    def __init__(self, size: int, make: Callable[[], Awaitable[asyncpg.Connection]]) -> None:
        self._make = make
        self._free = asyncio.Semaphore(size)
        self._idle: list[asyncpg.Connection] = []
        self._statements: set[asyncio.Task[Rows]] = set()
        self._quiet_until = 0.0

    async def fetch(self, sql: str, *params: object, seconds: float | None = WAIT_SECONDS) -> Rows:
        """Run one statement as one transaction. It goes on if the caller is cancelled."""
        statement = asyncio.create_task(self._fetch(sql, params, seconds))
        self._statements.add(statement)
        statement.add_done_callback(self._forget)
        await asyncio.wait([statement])
        return statement.result()

    async def close(self) -> None:
        if self._statements:
            await asyncio.wait(self._statements)
        self._drop_idle()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    def _forget(self, statement: asyncio.Task[Rows]) -> None:
        self._statements.discard(statement)
        if not statement.cancelled():
            statement.exception()  # its caller may have left

    async def _fetch(self, sql: str, params: tuple[object, ...], seconds: float | None) -> Rows:
        try:
            async with asyncio.timeout(seconds):
                await self._free.acquire()
            try:
                return await self._run(await self._connection(), sql, params, seconds)
            finally:
                self._free.release()
        except _BAD_VALUES as error:
            constraint = getattr(error, "constraint_name", None)
            if isinstance(error, asyncpg.UniqueViolationError) and constraint in _CONFLICTS:
                raise Conflict from error
            # PostgreSQL's own message may quote the value.
            raise InvalidWrite(f"PostgreSQL refused a value ({constraint or type(error).__name__})") from error
        except FAILURES as error:
            self._drop_idle()  # they may lead to a host that is gone, or that is a standby now
            if monotonic() > self._quiet_until:
                self._quiet_until = monotonic() + WAIT_SECONDS
                logger.error("the store failed: %s", getattr(error, "message", None) or repr(error))
            raise Unavailable from error

    async def _connection(self) -> asyncpg.Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
            connection.terminate()
        async with asyncio.timeout(WAIT_SECONDS):
            return await self._make()

    async def _run(
        self, connection: asyncpg.Connection, sql: str, params: tuple[object, ...], seconds: float | None
    ) -> Rows:
        deadline = asyncio.get_running_loop().call_later(seconds, connection.terminate) if seconds else None
        try:
            return list(map(tuple, await connection.fetch(sql, *params)))
        finally:
            if deadline:
                deadline.cancel()
            self._idle.append(connection)
