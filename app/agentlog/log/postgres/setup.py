"""Telling a usable log from an empty database, making one there, upgrading an old one, and refusing anything else."""

import re
import ssl
from pathlib import Path

import asyncpg

from agentlog.errors import UserError
from agentlog.log.migrations import FORMAT_VERSION, UpgradeCheck, run_upgrade, statements_since
from agentlog.log.postgres.connections import FAILURES, connect

CODE_FILES = ("guards.sql", "projector.sql", "writing.sql")  # functions and triggers, which an upgrade makes again
_SCHEMA_LOCK = 0x616C6F68  # held to create or upgrade the schema, since nodes may start together
# A password with a bare delimiter would be cut there, and its parts looked up as a host or sent as a database's name.
_STRAY_AT = re.compile(r"[@/?#].*@", re.DOTALL)


async def prepare(url: str, *, create: bool, migrating: bool, before_upgrade: UpgradeCheck | None) -> int:
    """Returns the format version. With `migrating`, the log must be new, or a copy that is unfinished."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise UserError("--database-url must begin with postgresql://")
    if _STRAY_AT.search(url.partition("://")[2]):
        raise UserError("--database-url is not valid: in a name or password, write @ / ? # as %40 %2F %3F %23")
    try:
        connection = await connect(url)
        try:
            async with connection.transaction():
                await _find_or_create(connection, create, migrating)
            version = await _checked_version(connection, migrating)
            if before_upgrade and version < FORMAT_VERSION:
                await before_upgrade()
                await _upgrade(connection, migrating)
                version = FORMAT_VERSION
        finally:
            connection.terminate()
    except ssl.SSLCertVerificationError as error:  # it is a `ValueError` too
        raise UserError(
            f"the database's certificate cannot be verified ({error.verify_message}), which sslmode, sslrootcert or "
            "channel_binding=require asks for: give the file of its authority as sslrootcert"
        ) from None
    except asyncpg.ClientConfigurationError as error:
        raise UserError(f"--database-url cannot be used: {error}") from None
    except (ValueError, IndexError, OverflowError):  # their text may quote the password
        raise UserError("--database-url is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE") from None
    except FAILURES as error:
        raise UserError(f"cannot open the database: {str(error) or 'it did not answer'}") from None
    return version


async def _checked_version(connection: asyncpg.Connection, migrating: bool) -> int:
    version, unfinished = await connection.fetchrow("SELECT version, migrating FROM agentlog.format")
    if version > FORMAT_VERSION:
        raise UserError(
            f"the database has format version {version}, and this agentlog reads up to {FORMAT_VERSION}: "
            "upgrade agentlog"
        )
    if unfinished and not migrating:
        raise UserError("a migration into this database is unfinished: run agentlog migrate again")
    if migrating and not unfinished:
        raise UserError("the database holds a log already: migrate into one that agentlog has not used")
    return int(version)


async def _find_or_create(connection: asyncpg.Connection, create: bool, migrating: bool) -> None:
    tables = "SELECT array(SELECT tablename::text FROM pg_tables WHERE schemaname = 'agentlog')"
    if not await connection.fetchval(tables):
        if not create:
            raise UserError("there is no log in this database: check --database-url, or AGENTLOG_DATABASE_URL")
        if (encoding := connection.get_settings().server_encoding) != "UTF8":
            raise UserError(f"the database's encoding is {encoding}: create one with ENCODING 'UTF8'")
        await connection.execute("SELECT pg_advisory_xact_lock($1)", _SCHEMA_LOCK)
        if not await connection.fetchval(tables):
            await connection.execute(_sql("tables.sql", *CODE_FILES))
            await connection.execute("INSERT INTO format VALUES ($1, $2)", FORMAT_VERSION, migrating)
    if not {"format", "events"} <= set(await connection.fetchval(tables)):
        raise UserError("the database's schema agentlog is not an agentlog store")


async def _upgrade(connection: asyncpg.Connection, migrating: bool) -> None:
    """If this fails, closing the connection rolls everything back."""
    # Without this, the database would keep the locks of a killed node until its statement ended.
    await connection.execute("SET client_connection_check_interval = '1s'; SET statement_timeout = 0")
    while True:
        try:
            await connection.execute("BEGIN")
            await connection.execute("SELECT pg_advisory_xact_lock($1)", _SCHEMA_LOCK)
            version = await _checked_version(connection, migrating)
            if version < FORMAT_VERSION:  # or else another node has just done it
                await _exclude_old_nodes(connection, version)
                await run_upgrade(version, _upgrade_statements(version), connection.execute)
            return
        except asyncpg.DeadlockDetectedError:  # with a reader that takes the same tables in another order
            await connection.execute("ROLLBACK")


async def _exclude_old_nodes(connection: asyncpg.Connection, version: int) -> None:
    """The locks hold back every writer until the commit, and from then on guards.sql refuses the old ones."""
    await connection.execute("SELECT take_turn(); LOCK TABLE nodes, secrets IN EXCLUSIVE MODE")
    if living := await connection.fetchval("SELECT count(*) FROM nodes WHERE expires > clock_timestamp()"):
        raise UserError(
            f"the database has format {version} and must be upgraded to {FORMAT_VERSION}, but {living} of its nodes "
            "still hold a lease: stop every node and start this one again. A killed node's lease ends in 10 seconds"
        )


def _upgrade_statements(version: int) -> list[str]:
    code = _sql(*CODE_FILES)
    functions = ", ".join(re.findall(r"^CREATE FUNCTION (\w+)", code, re.MULTILINE))
    return [
        *statements_since(version, "POSTGRES"),
        # Last, since dropping the triggers locks `events` against readers too.
        f"DROP FUNCTION IF EXISTS {functions} CASCADE; {code}",
        f"UPDATE format SET version = {FORMAT_VERSION}",
    ]


def _sql(*files: str) -> str:
    return "".join(Path(__file__).with_name(name).read_text() for name in files)
