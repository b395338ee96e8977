"""`agentlog runs`."""

from dataclasses import replace
from itertools import count
from typing import Any

import click

from agentlog.cli import display
from agentlog.cli.display import clock, duration, one_line, plain, show, status
from agentlog.cli.filters import filter_options, run_filter
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.log.evidence import owners
from agentlog.log.keys import load_keys
from agentlog.log.location import Location
from agentlog.log.runs import RunFilter, RunRow, find_run, list_runs
from agentlog.log.store import Store

MOST = 10_000


@click.command()
@filter_options
@click.option("--request-id", help="Only the runs that this requestId or Idempotency-Key started.")
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1, MOST))
@json_option
@with_location
async def runs(location: Location, request_id: str | None, limit: int, as_json: bool, **filters: Any) -> None:
    """Find runs, newest first."""
    async with location.open(write=False) as store:
        only = await run_filter(store, **filters)
        if request_id is None:
            rows = await list_runs(store, only, limit + 1)
        else:
            rows = await _by_request(store, location, request_id, only)
        found = [await _summary(store, row) for row in rows[:limit]]
    if as_json:
        print_json({"runs": found, "more": len(rows) > limit})
    elif not found:
        show("No runs match." if only != RunFilter() or request_id else "There are no runs yet.")
    else:
        show(_table(rows, found))
        if len(rows) > limit:
            show(display.hint("There are older runs: raise --limit, or give --until."))


async def _by_request(store: Store, location: Location, request_id: str, only: RunFilter) -> list[RunRow]:
    """A run's id is a keyed digest of its requestId, so this finds erased runs too."""
    keys, found = await load_keys(store, location.data_dir), []
    for owner in [only.owner] if only.owner else await owners(store):
        for generation in count():
            if not (run := await find_run(store, keys.run_id(owner, request_id.strip(), generation))):
                break
            if (only.since or 0) <= run.started_at < (only.until or run.started_at + 1):
                then = replace(only, since=run.started_at, until=run.started_at + 1)
                found += [row for row in await list_runs(store, then, MOST) if row.id == run.id]
    return sorted(found, key=lambda run: -run.started_at)


async def _summary(store: Store, run: RunRow) -> Json:
    task = (await store.read(run.id, limit=1))[0].content or {}
    return {
        "run_id": run.id,
        **{name: getattr(run, name) for name in ("status", "code", "owner", "company", "strategy")},
        "agent": task.get("setup", {}).get("display", {}).get("name"),
        **{name: getattr(run, name) for name in ("conversation", "turn", "tokens", "cost")},
        "request_id": task.get("request_id"),
        "started_at": iso(run.started_at),
        "ms": run.finished_at and (run.finished_at - run.started_at) / 1000,
        "erased": bool(run.erased),
        "prompt": task.get("text"),
    }


def _table(rows: list[RunRow], found: list[Json]) -> Any:
    table, wide = display.table(), display.console().width >= 110
    columns = ["RUN", "STARTED (UTC)", "STATUS", *["CALLER"] * wide, "AGENT"]
    for name in columns:
        table.add_column(name, no_wrap=True, max_width=20)
    for name in ["TIME", *["TOKENS"] * wide]:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("PROMPT", ratio=1, no_wrap=True)
    for row, run in zip(rows, found, strict=False):
        table.add_row(
            plain(row.id[:12], "bold"),
            plain(clock(row.started_at)[0 if wide else 5 :], "dim"),
            status(row.status),
            *[one_line(row.owner)] * wide,
            one_line(run["agent"] or row.strategy),
            "" if run["ms"] is None else duration(run["ms"]),
            *[f"{row.tokens:,}" if row.tokens else ""] * wide,
            plain("(erased)", "dim") if row.erased else one_line(run["prompt"]),
        )
    return table
