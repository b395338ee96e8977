"""`agentlog rebuild`."""

import click

from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.cli.writing import RunningServer, server_options
from agentlog.log.location import Location
from agentlog.log.sqlite import InUse


@click.command()
@server_options
@json_option
@with_location
async def rebuild(location: Location, token: str | None, url: str | None, as_json: bool) -> None:
    """Make the indexes and derived tables again from the events. A running server's writes wait meanwhile."""
    async with location.open(write=False) as store:  # which, unlike writing, makes no log where there is none
        events = await store.settled()
    try:
        async with location.open(write=True) as store:
            await store.rebuild()
    except InUse:
        await RunningServer(location, url, token).post("rebuild")
    if as_json:
        print_json({"rebuilt": True, "events": events})
    else:
        click.echo(f"Rebuilt the indexes and derived tables from {events:,} events.")
