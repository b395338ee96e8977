"""Telling a usable log from an empty database, making one there, and refusing anything else."""

import re
from pathlib import Path

import asyncpg

from agentlog.errors import UserError
from agentlog.log.postgres.connections import FAILURES, connect
from agentlog.log.store import FORMAT_VERSION

SCHEMA_FILES = ("tables.sql", "projector.sql", "writing.sql")
_CREATION_LOCK = 0x616C6F68
# A password with a bare delimiter would be cut there, and its parts looked up as a host or sent as a database's name.
_STRAY_AT = re.compile(r"[@/?#].*@", re.DOTALL)


async def prepare(url: str, *, create: bool, migrating: bool = False) -> None:
    """With `migrating`, the log must be new, or one that a migration left unfinished."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise UserError("--database-url must begin with postgresql://")
    if _STRAY_AT.search(url.partition("://")[2]):
        raise UserError("--database-url is not valid: in a name or password, write @ / ? # as %40 %2F %3F %23")
    try:
        connection = await connect(url)
        try:
            async with connection.transaction():
                version, unfinished = await _format(connection, create, migrating)
        finally:
            connection.terminate()
    except asyncpg.ClientConfigurationError as error:
        raise UserError(f"--database-url cannot be used: {error}") from None
    except (ValueError, IndexError, OverflowError):  # their text may quote the password
        raise UserError("--database-url is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE") from None
    except FAILURES as error:
        raise UserError(f"cannot open the database: {str(error) or 'it did not answer'}") from None
    if version > FORMAT_VERSION:
        raise UserError(
            f"the database has format version {version}, and this agentlog reads up to {FORMAT_VERSION}: "
            "upgrade agentlog"
        )
    if unfinished and not migrating:
        raise UserError("a migration into this database is unfinished: run agentlog migrate again")
    if migrating and not unfinished:
        raise UserError("the database holds a log already: migrate into one that agentlog has not used")


async def _format(connection: asyncpg.Connection, create: bool, migrating: bool) -> tuple[int, bool]:
    tables = "SELECT array(SELECT tablename::text FROM pg_tables WHERE schemaname = 'agentlog')"
    if not await connection.fetchval(tables):
        if not create:
            raise UserError("there is no log in this database: check --database-url, or AGENTLOG_DATABASE_URL")
        if (encoding := connection.get_settings().server_encoding) != "UTF8":
            raise UserError(f"the database's encoding is {encoding}: create one with ENCODING 'UTF8'")
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _CREATION_LOCK)  # nodes may start together
        if not await connection.fetchval(tables):
            await connection.execute("".join(Path(__file__).with_name(name).read_text() for name in SCHEMA_FILES))
            await connection.execute("INSERT INTO format VALUES ($1, $2)", FORMAT_VERSION, migrating)
    if not {"format", "events"} <= set(await connection.fetchval(tables)):
        raise UserError("the database's schema agentlog is not an agentlog store")
    version, unfinished = await connection.fetchrow("SELECT version, migrating FROM agentlog.format")
    return version, unfinished
