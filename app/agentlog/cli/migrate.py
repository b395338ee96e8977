"""`agentlog migrate`."""

from contextlib import AsyncExitStack

import click
import filelock

from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.errors import UserError
from agentlog.log.copying import copy_log
from agentlog.log.keys import KEY_FILE
from agentlog.log.location import Location, open_database
from agentlog.log.store import Store


@click.command()
@json_option
@with_location
async def migrate(location: Location, as_json: bool) -> None:
    """Copy the log in --data-dir to the PostgreSQL at --database-url.

    Stop the server first. The folder stays as it is. If the copy is interrupted, run it again.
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
        target = await open_database(location.database_url, write=True, migrating=True, before_upgrade=_needs_no_key)
        stack.push_async_callback(target.close)
        events = await _copy(source, target)
        await target.execute("ANALYZE events, runs")
        await target.execute("UPDATE format SET migrating = FALSE")
    if as_json:
        print_json({"events": events})
        return
    key_file = location.data_dir / KEY_FILE
    click.echo(f"Copied {events:,} events. Start each node with this --database-url and the log's AGENTLOG_KEY.")
    if key_file.exists():
        click.echo(f"That key is the text of {key_file}.")
    click.echo("Do not serve the old log again: both copies would carry on the same unfinished runs.")


async def _needs_no_key() -> None:
    """A copy that an older release left unfinished is upgraded without the master key, as the copying needs none."""


async def _copy(source: Store, target: Store) -> int:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Copying events", total=await source.settled())
        return await copy_log(source, target, lambda position: progress.update(bar, completed=position))
