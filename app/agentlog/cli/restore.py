"""`agentlog restore`."""

import shlex
from pathlib import Path

import click

from agentlog.audit.chain import counted
from agentlog.audit.erasure_list import ErasureList, list_erasures, read_erasure_list
from agentlog.cli.display import GOOD, bullets, plain, progress, show
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.runtime.restore import restore_backup


@click.command()
@click.argument("folder", metavar="BACKUP", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--erasures-from",
    "sources",
    multiple=True,
    metavar="SOURCE",
    help="The old data folder, a later backup, a PostgreSQL URL, or a file from `erase --export`. Repeatable.",
)
@click.option("--no-later-erasures", is_flag=True, help="Restore it as it is, even if runs were erased since.")
@json_option
@with_location
async def restore(
    location: Location, folder: Path, sources: tuple[str, ...], no_later_erasures: bool, as_json: bool
) -> None:
    """Make a new --data-dir from a backup, and repeat in it the later erasures, revocations and holds.

    Put the master key in the new folder first, or set AGENTLOG_KEY.
    """
    if bool(sources) == no_later_erasures:
        raise click.UsageError(
            "A backup holds runs that were erased later. Give --erasures-from or --no-later-erasures."
        )
    if location.database_url:
        raise UserError("restore makes a data folder: leave out --database-url, and `agentlog migrate` that folder")
    later = [await _erasures_of(source, location) for source in sources]
    async with Location(folder).open(write=False) as backup:
        with progress("Copying", events := await backup.settled()) as advance:
            erased, revoked = await restore_backup(backup, location.data_dir, later, advance)
    if as_json:
        print_json({"folder": str(location.data_dir), "events": events, "erased": erased, "revoked": revoked})
        return
    advice = [
        *(f"{change}." for change in revoked),
        "Repeat any other change that was made to the catalog after the backup, such as a skill's new version.",
        f"To serve it: agentlog serve --data-dir {shlex.quote(str(location.data_dir))}",
        "If you use a config file, give the current one with --config.",
    ]
    done = f"Restored {events:,} events to {location.data_dir}, and erased {counted(erased, 'run')} again."
    show(plain(done, f"bold {GOOD}"), bullets(plain("•", "dim"), advice))


async def _erasures_of(source: str, location: Location) -> ErasureList:
    if source.startswith(("postgres://", "postgresql://")):
        old = Location(location.data_dir, source)
    elif Path(source).is_dir():
        old = Location(Path(source))
    else:
        return read_erasure_list(Path(source))
    async with old.open(write=False) as store:
        return await list_erasures(store)
