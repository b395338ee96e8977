"""`agentlog tail`."""

import asyncio
from contextlib import suppress

import click
from rich.text import Text

from agentlog.cli.display import console, duration, facts, one_line, plain, status
from agentlog.cli.shared import json_option, print_json_line, with_location
from agentlog.cli.sources import resolve_run
from agentlog.log.event import AnyEvent, iso
from agentlog.log.events.audit import CHECKPOINTS
from agentlog.log.events.runs import RUN_ENDED, STEP_STREAMED
from agentlog.log.evidence import position_before_last
from agentlog.log.location import Location
from agentlog.log.store import Store

POLL_SECONDS = 0.1
NOISE = (STEP_STREAMED.name, "checkpoint.signed")
_TOLD = ("step", "owner", "strategy", "actor", "app", "kind", "id", "hub", "code", "run")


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
                cursor, events = await _next(store, run_id, cursor, until)
                for event in events:
                    ended |= bool(run_id) and RUN_ENDED.matches(event)
                    if event.type in NOISE and not everything:
                        continue
                    if as_json:
                        print_json_line(_as_json(event))
                    else:
                        terminal.print(_line(event), no_wrap=True, overflow="ellipsis")
                if not events:
                    if ended or not follow:
                        return
                    await asyncio.sleep(POLL_SECONDS)


async def _next(store: Store, run_id: str | None, cursor: int, until: int | None) -> tuple[int, list[AnyEvent]]:
    if run_id:
        events = await store.read(run_id, cursor)
        return cursor + len(events), events
    rows = await store.scan(cursor, until or await store.settled())
    return rows[-1].position if rows else cursor, [row.event() for row in rows]


def _as_json(event: AnyEvent) -> dict[str, object]:
    place = {"stream": event.stream, "seq": event.seq, "type": event.type, "at": iso(event.at)}
    return {**place, "envelope": event.envelope, "payload": event.content, "hash": event.hash.hex()}


def _line(event: AnyEvent) -> Text:
    envelope, payload = event.envelope, event.content or {}
    outcome, words = envelope.get("status") or envelope.get("reason"), payload.get("text") or payload.get("detail")
    about = facts(
        outcome and status(outcome),
        event.stream == CHECKPOINTS and f"number {event.seq}",
        *(envelope.get(name) for name in _TOLD),
        "ms" in envelope and duration(envelope["ms"]),
        words and one_line(words, "dim"),
    )
    place = plain(f"{event.stream[:12]:12}", "bold"), plain(f"{event.type:18}", "cyan")
    return Text("  ").join([plain(iso(event.at)[11:23], "dim"), *place, about])
