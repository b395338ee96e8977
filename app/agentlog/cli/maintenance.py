"""`agentlog backup`, `rebuild` and `migrate`: work on the store as a whole."""

import os
import shlex
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import click
import filelock

from agentlog.audit.backup import back_up
from agentlog.cli.options import json_option, server_options, with_location
from agentlog.cli.output import print_json
from agentlog.errors import UserError
from agentlog.log.copying import copy_log
from agentlog.log.keys import KEY_FILE
from agentlog.log.location import Location, open_database
from agentlog.log.store import Store
from agentlog.runtime.operations import Target, open_operations


@click.command()
@json_option
@with_location
async def migrate(location: Location, as_json: bool) -> None:
    """Copy the log in --data-dir to the PostgreSQL at --database-url.

    Stop the server first. Its log stays as it is. If the copy is interrupted, run it again.
    """
    if not location.database_url:
        raise UserError("say where the log is to go: pass --database-url, or set AGENTLOG_DATABASE_URL")
    async with AsyncExitStack() as stack:
        source = await stack.enter_async_context(Location(location.data_dir).open(write=False))
        try:
            stack.enter_context(filelock.FileLock(location.data_dir / "lock", timeout=0))
        except filelock.Timeout:
            raise UserError(f"agentlog is running on {location.data_dir}: stop it first") from None
        except OSError as error:
            if (location.data_dir / "lock").exists():  # without it, this is a read-only copy that no server holds
                raise UserError(f"cannot lock {location.data_dir}: {error.strerror}") from None
        if location.migrated_file.exists():  # two copies would each carry on the unfinished runs
            raise UserError(
                f"the log in {location.data_dir} was moved to PostgreSQL already. "
                f"To give that copy up and make another, delete {location.migrated_file}"
            )
        target = await open_database(location.database_url, write=True, migrating=True, before_upgrade=_needs_no_key)
        stack.push_async_callback(target.close)
        events = await _copy(source, target)
        await target.execute("ANALYZE events, runs")
        await target.execute("UPDATE format SET migrating = FALSE")
        with suppress(OSError):  # no server can use a read-only folder either
            location.migrated_file.touch()
    if as_json:
        print_json({"events": events})
        return
    key_file = location.data_dir / KEY_FILE
    click.echo(f"Copied {events:,} events. Start each node with this --database-url and the log's AGENTLOG_KEY.")
    if key_file.exists():
        click.echo(f"That key is the text of {key_file}.")


async def _needs_no_key() -> None:
    """A copy that an older release left unfinished is upgraded without the master key, as the copying needs none."""


async def _copy(source: Store, target: Store) -> int:
    from agentlog.cli.display import progress

    with progress("Copying events", await source.settled()) as advance:
        return await copy_log(source, target, advance)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
@with_location
async def backup(location: Location, folder: Path, as_json: bool) -> None:
    """Copy the store, which may be in use, into a new folder. The master key is not copied."""
    from agentlog.cli.display import GOOD, bullets, plain, progress, show

    async with location.open(write=False) as store:
        with progress("Copying", await store.settled()) as advance:
            events = await back_up(store, folder, advance)
    in_environment = os.environ.get("AGENTLOG_KEY") or location.database_url
    key = "AGENTLOG_KEY" if in_environment else str(location.data_dir / KEY_FILE)
    if as_json:
        print_json({"folder": str(folder), "events": events, "key": key})
        return
    here = f"--data-dir {shlex.quote(str(folder))}"
    advice = [
        f"The master key is not in it, and it cannot be served without. Keep a copy of {key} in another place.",
        f"To check it: agentlog verify {here}",
        f"To restore it: agentlog restore {shlex.quote(str(folder))} --data-dir NEW --erasures-from OLD",
    ]
    show(plain(f"Copied {events:,} events to {folder}.", f"bold {GOOD}"), bullets(plain("•", "dim"), advice))


@click.command()
@server_options
@json_option
@with_location
async def rebuild(location: Location, token: str | None, url: str | None, as_json: bool) -> None:
    """Make the indexes and derived tables again from the events. A running server's writes wait meanwhile."""
    async with location.open(write=False) as store:  # which, unlike writing, makes no log where there is none
        events = await store.settled()
    async with open_operations(Target(location, url, token)) as operations:
        await operations.rebuild()
    if as_json:
        print_json({"rebuilt": True, "events": events})
    else:
        click.echo(f"Rebuilt the indexes and derived tables from {events:,} events.")
