"""`agentlog usage`."""

from datetime import date, datetime

import click
from rich.table import Table

from agentlog.cli import display
from agentlog.cli.display import plain, show
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json, printable
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.log.spending import DIMENSIONS, UsageQuery, UsageRow, total_of
from agentlog.projections.usage import MEASURES, usage_csv, usage_json
from agentlog.runtime.queries import open_queries

DAY_OR_MONTH = click.DateTime(["%Y-%m-%d", "%Y-%m"])


@click.command()
@click.option("--by", multiple=True, type=click.Choice(DIMENSIONS), help="Repeatable. By default, company and month.")
@click.option("--app", metavar="ID", help="Only this app's calls.")
@click.option("--company", metavar="ID", help="Only this company's.")
@click.option("--since", metavar="DAY", type=DAY_OR_MONTH, help="From this day or month on, in UTC.")
@click.option("--until", metavar="DAY", type=DAY_OR_MONTH, help="Before this day or month.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@with_location
async def usage(
    location: Location,
    by: tuple[str, ...],
    app: str | None,
    company: str | None,
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Sum the calls to models, with their tokens and cost."""
    if as_json and as_csv:
        raise UserError("give --json or --csv, not both")
    by = tuple(dict.fromkeys(by)) or ("company", "month")
    query = UsageQuery(by, app, company, since.date() if since else date.min, until.date() if until else date.max)
    async with open_queries(location) as queries:
        rows = await queries.usage(query)
    if as_json:
        print_json(usage_json(by, rows))
    elif as_csv:
        click.echo(printable(usage_csv(by, rows).replace("\r\n", "\n")), nl=False)
    else:
        show(_table(by, rows) if rows else "No calls to models match.")


def _table(by: tuple[str, ...], rows: list[UsageRow]) -> Table:
    table = display.table()
    table.expand = False
    for name in (*by, *MEASURES):
        table.add_column(name.upper().replace("_", " "), justify="left" if name in by else "right", overflow="fold")
    total = total_of(rows, ("total", *[" "] * (len(by) - 1)))
    places = max(2, *(len(row.cost.partition(".")[2]) for row in rows))
    for row in (*rows, total):
        counts = (f"{count:,}" for count in (row.calls, row.prompt_tokens, row.completion_tokens))
        whole, _, fraction = row.cost.partition(".")
        cost = f"{int(whole):,}.{fraction:0<{places}}"
        table.add_row(*(plain(value or "-") for value in row.key), *counts, cost, style="bold" * (row is total))
    return table
