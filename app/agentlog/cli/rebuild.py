"""`agentlog rebuild`."""

import click

from agentlog.cli.shared import json_option, print_json, server_options, with_location
from agentlog.log.location import Location
from agentlog.runtime.operations import Target, open_operations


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
