"""`agentlog runs` and `tail`: what is on the log."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from agentlog.cli import display
from agentlog.cli.display import clock, console, duration, facts, one_line, plain, show, status
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json, print_json_line
from agentlog.cli.selection import checked_filter, filter_options, resolve_run
from agentlog.log.event import AnyEvent, iso
from agentlog.log.events.audit import CHECKPOINTS
from agentlog.log.events.runs import RUN_ENDED, STEP_STREAMED
from agentlog.log.evidence import position_before_last
from agentlog.log.location import Location
from agentlog.log.phrases import Match
from agentlog.log.runs import find_run
from agentlog.log.search import RunFilter
from agentlog.log.store import Store
from agentlog.projections.summary import RunSummary, lag_json, match_json, summary_json
from agentlog.runtime.queries import open_queries

WIDE = 110  # a terminal with this many columns also gets the year, the caller and the tokens
PROMPT_CHARS = 400
LEAD_CHARS = 12  # before a match, which must fit in the column
POLL_SECONDS = 0.1
NOISE = (STEP_STREAMED.name, "checkpoint.signed")
_SHOWN_FIELDS = ("step", "owner", "strategy", "actor", "app", "kind", "id", "hub", "code", "run")


@click.command()
@filter_options
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1, 10**15))
@click.option("--cursor", metavar="RUN", help="Go on after this run, the last of an earlier page.")
@json_option
@with_location
async def runs(location: Location, limit: int, cursor: str | None, as_json: bool, **filters: Any) -> None:
    """Find runs, newest first."""
    async with open_queries(location) as queries:
        only = await checked_filter(queries, filters)
        before = None if cursor is None else await find_run(queries.store, await resolve_run(queries.store, cursor))
        page = await queries.find(only, limit, before)
        found = [await queries.summary(row, None if as_json else PROMPT_CHARS) for row in page.runs]
    if as_json:
        listed = [summary_json(run) | match_json(page, run.id) for run in found]
        print_json({"runs": listed, "more": page.next is not None, "next": page.next, **lag_json(page)})
        return
    if not found:
        show("There are no runs yet." if only == RunFilter() else "No runs match.")
    else:
        show(_runs_table(found, page.matches))
    if page.next:
        show(display.hint(f"There are older runs: raise --limit, or add --cursor {page.next[:12]}"))
    if page.lag_seconds:
        lag = duration(1000 * page.lag_seconds)
        show(display.hint(f"The search index is {lag} behind, so newer runs were read one by one, which is slower."))


def _runs_table(found: list[RunSummary], matches: Mapping[str, Match]) -> Table:
    table, wide = display.table(), display.console().width >= WIDE
    for name in ["RUN", "STARTED (UTC)", "STATUS", *["CALLER"] * wide, "AGENT"]:
        table.add_column(name, no_wrap=True, max_width=20)
    for name in ["TIME", *["TOKENS"] * wide]:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("MATCH" if matches else "PROMPT", ratio=1, no_wrap=True)
    for run in found:
        table.add_row(
            plain(run.id[:12], "bold"),
            plain(clock(run.started_at)[0 if wide else 5 :], "dim"),
            status(run.status),
            *[one_line(run.owner)] * wide,
            one_line(run.agent or run.strategy),
            "" if run.duration_ms is None else duration(run.duration_ms),
            *[f"{run.tokens:,}" if run.tokens else ""] * wide,
            _gist(run, matches.get(run.id)),
        )
    return table


def _gist(run: RunSummary, match: Match | None) -> Text:
    if not match:
        return plain("(erased)", "dim") if run.erased else one_line(run.prompt)
    before, text, after = (re.sub(r"\s+", " ", part) for part in (match.before, match.text, match.after))
    lead = before if len(before) <= LEAD_CHARS else f"…{before[1 - LEAD_CHARS :]}"
    return Text.assemble(plain(lead), plain(text, "bold reverse"), plain(after), no_wrap=True, overflow="ellipsis")


@click.command()
@click.argument("run", required=False)
@click.option("-n", "--lines", default=10, show_default=True, type=click.IntRange(0, 10**9), help="Earlier events.")
@click.option("--follow/--no-follow", default=True, help="Wait for more. A RUN is followed from its start to its end.")
@click.option("--all", "everything", is_flag=True, help="Also show streamed fragments and checkpoints.")
@json_option
@with_location
async def tail(location: Location, run: str | None, lines: int, follow: bool, everything: bool, as_json: bool) -> None:
    """Follow the log, or one run, an event a line."""
    terminal = console()
    async with location.open(write=False) as store:
        run_id = run and await resolve_run(store, run)
        cursor = 0 if run_id else await position_before_last(store, lines, () if everything else NOISE)
        ended, until = False, None if follow else await store.settled()
        with suppress(asyncio.CancelledError):  # Ctrl-C is how it is meant to end
            while True:
                cursor, events = await _next_events(store, run_id, cursor, until)
                for event in events:
                    ended |= bool(run_id) and RUN_ENDED.matches(event)
                    if event.type in NOISE and not everything:
                        continue
                    if as_json:
                        print_json_line(_event_json(event))
                    else:
                        terminal.print(_event_line(event), no_wrap=True, overflow="ellipsis")
                if not events:
                    if ended or not follow:
                        return
                    await asyncio.sleep(POLL_SECONDS)


async def _next_events(store: Store, run_id: str | None, cursor: int, until: int | None) -> tuple[int, list[AnyEvent]]:
    if run_id:
        events = [row.event() for row in await store.rows(run_id, cursor)]
        return cursor + len(events), events
    rows = await store.scan(cursor, until or await store.settled())
    return rows[-1].position if rows else cursor, [row.event() for row in rows]


def _event_json(event: AnyEvent) -> dict[str, object]:
    place = {"stream": event.stream, "seq": event.seq, "type": event.type, "at": iso(event.at)}
    return {**place, "envelope": event.envelope, "payload": event.content, "hash": event.hash.hex()}


def _event_line(event: AnyEvent) -> Text:
    envelope, payload = event.envelope, event.content or {}
    outcome, words = envelope.get("status") or envelope.get("reason"), payload.get("text") or payload.get("detail")
    about = facts(
        outcome and status(outcome),
        event.stream == CHECKPOINTS and f"number {event.seq}",
        *(envelope.get(name) for name in _SHOWN_FIELDS),
        "ms" in envelope and duration(envelope["ms"]),
        words and one_line(words, "dim"),
    )
    place = plain(f"{event.stream[:12]:12}", "bold"), plain(f"{event.type:18}", "cyan")
    return Text("  ").join([plain(iso(event.at)[11:23], "dim"), *place, about])
