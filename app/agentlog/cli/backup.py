"""`agentlog backup`."""

import os
import shlex
from pathlib import Path

import click

from agentlog.audit.backup import back_up
from agentlog.cli import display
from agentlog.cli.display import bullets, plain, progress, show
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.log.keys import KEY_FILE
from agentlog.log.location import Location


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@json_option
@with_location
async def backup(location: Location, folder: Path, as_json: bool) -> None:
    """Copy the store, which may be in use, into a new folder. The master key is not copied."""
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
        f"To restore it, put the key back as {KEY_FILE} or in AGENTLOG_KEY, then: agentlog serve {here}",
    ]
    show(plain(f"Copied {events:,} events to {folder}.", f"bold {display.GOOD}"), bullets(plain("•", "dim"), advice))
