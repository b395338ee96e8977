"""`agentlog hold`."""

import click
from pydantic import TypeAdapter
from rich.table import Table

from agentlog.audit.chain import counted
from agentlog.audit.holds import HoldRequest, list_holds
from agentlog.catalog.problems import validate
from agentlog.cli import display
from agentlog.cli.display import plain, show
from agentlog.cli.options import json_option, server_options, with_location
from agentlog.cli.output import print_json
from agentlog.cli.selection import given_filters, resolve_run
from agentlog.log.event import to_the_second
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.runtime.operations import Target, open_operations


@click.command()
@click.argument("run", required=False)
@click.option("--conversation", metavar="ID", help="Hold every turn of a conversation.")
@click.option("--subject", help="Hold every run about this subject: in --app, in --company, or else in every app.")
@click.option("--app", metavar="ID", help="With --subject.")
@click.option("--company", metavar="ID", help="Alone, hold every run of a company.")
@click.option("--reason", help="Why. It is required for a hold, and stays on the record.")
@click.option("--release", is_flag=True, help="Release the hold that was placed with the same options.")
@server_options
@json_option
@with_location
async def hold(
    location: Location, release: bool, token: str | None, url: str | None, as_json: bool, **options: str | None
) -> None:
    """Keep runs, also later ones, from erasure and retention. Without arguments, list the holds."""
    given = given_filters(options)
    async with location.open(write=False) as store:
        holds = await list_holds(store)
        if "run" in given:
            given["run"] = await resolve_run(store, given["run"])
    title = f"{counted(len(holds), 'hold')} in force."
    if given or release:
        request = validate(TypeAdapter(HoldRequest), given)
        async with open_operations(Target(location, url, token)) as operations:
            holds = await operations.hold(request, release=release)
        title = f"{'Released' if release else 'Placed'} {counted(len(holds), 'hold')}."
    if as_json:
        print_json({"holds": holds})
    else:
        show(plain(title, "bold"), *([_table(holds)] if holds else []))


def _table(holds: list[Json]) -> Table:
    table = display.table()
    table.expand = False
    for name in ("ON", "APP", "AT (UTC)", "BY", "REASON"):
        table.add_column(name, overflow="fold")
    for one in holds:
        target, app = one.get("subject") or one["target"], one.get("app", "") or "(no app)" * (one["hold"] == "subject")
        cells = f"{one['hold']} {target}", app, to_the_second(one["at"]), one["actor"], one["reason"] or ""
        table.add_row(*map(plain, cells))
    return table
