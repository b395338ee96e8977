"""`agentlog runs`."""

from typing import Any

import click
from rich.table import Table

from agentlog.cli import display
from agentlog.cli.display import clock, duration, one_line, plain, show, status
from agentlog.cli.filters import filter_options, run_finder
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.engine.records import load_summary
from agentlog.log.location import Location
from agentlog.log.search import RunFilter
from agentlog.projections.trace import summary_json
from agentlog.projections.view import RunSummary

MAX_LIMIT = 10_000
WIDE = 110  # a terminal with this many columns also gets the year, the caller and the tokens


@click.command()
@filter_options
@click.option("--request-id", help="Only the runs that this requestId or Idempotency-Key started.")
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1, MAX_LIMIT))
@json_option
@with_location
async def runs(location: Location, limit: int, as_json: bool, **filters: Any) -> None:
    """Find runs, newest first."""
    only = RunFilter(**filters)
    async with location.open(write=False) as store:
        find = await run_finder(location, store, only)
        page = await find(limit)
        found = [await load_summary(store, row) for row in page.runs]
    if as_json:
        print_json({"runs": [summary_json(run) for run in found], "more": page.next is not None})
    elif not found:
        show("There are no runs yet." if only == RunFilter() else "No runs match.")
    else:
        show(_table(found))
        if page.next:
            show(display.hint("There are older runs: raise --limit, or give --until."))


def _table(found: list[RunSummary]) -> Table:
    table, wide = display.table(), display.console().width >= WIDE
    for name in ["RUN", "STARTED (UTC)", "STATUS", *["CALLER"] * wide, "AGENT"]:
        table.add_column(name, no_wrap=True, max_width=20)
    for name in ["TIME", *["TOKENS"] * wide]:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("PROMPT", ratio=1, no_wrap=True)
    for run in found:
        table.add_row(
            plain(run.id[:12], "bold"),
            plain(clock(run.started_at)[0 if wide else 5 :], "dim"),
            status(run.status),
            *[one_line(run.owner)] * wide,
            one_line(run.agent or run.strategy),
            "" if run.duration_ms is None else duration(run.duration_ms),
            *[f"{run.tokens:,}" if run.tokens else ""] * wide,
            plain("(erased)", "dim") if run.erased else one_line(run.prompt),
        )
    return table
