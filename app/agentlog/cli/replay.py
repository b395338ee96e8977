"""`agentlog replay`."""

from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.text import Text

from agentlog.audit.chain import counted
from agentlog.audit.replay import Redefinition, Replay, replay_stored
from agentlog.audit.replay import replay as replay_source
from agentlog.cli.display import diff_lines, facts, hint, plain, progress, show, status
from agentlog.cli.filters import filter_options, run_finder
from agentlog.cli.shared import config_option, json_option, print_json, with_location
from agentlog.cli.sources import open_source
from agentlog.log.location import Location
from agentlog.log.search import RunFilter
from agentlog.log.store import PAGE

DIFFS = 3  # with --all, later divergences get one line each
DIFF_LINES = 60


@click.command()
@click.argument("source", required=False)
@click.option("--all", "everything", is_flag=True, help="Replay every run, or those that the next options pick.")
@filter_options
@config_option
@json_option
@with_location
async def replay(
    location: Location, source: str | None, everything: bool, config_file: Path | None, as_json: bool, **filters: Any
) -> int:
    """Run the engine again over a run's record, offline, and show where it first differs.

    With --config, under that file's agents, teams and skills. SOURCE is a run's id, the start of one, or an export.
    """
    if everything == (source is not None) or (source and any(filters.values())):
        raise click.UsageError("Give either a SOURCE, or --all and its filters.")
    redefine = None
    if config_file:
        from agentlog.audit.redefinition import redefined
        from agentlog.catalog.config import load_config

        redefine = partial(redefined, load_config(config_file))
    if source is None:
        return await _replay_all(location, filters, redefine, as_json)
    async with open_source(location, source) as found:
        outcome = await replay_source(found, redefine)
    if as_json:
        print_json(asdict(outcome))
    else:
        show(_verdict(outcome), *([diff_lines(["", *outcome.diff])] if outcome.diff else []))
    return int(outcome.verdict != "identical")


async def _replay_all(location: Location, filters: dict[str, Any], redefine: Redefinition | None, as_json: bool) -> int:
    tally, diverged = Counter(identical=0, diverged=0, erased=0), []
    async with location.open(write=False) as store:
        find = await run_finder(location, store, RunFilter(**filters))
        with progress("Replaying", top := await store.settled()) as advance:
            page = await find(PAGE)
            while page.runs:
                for run in page.runs:
                    outcome = await replay_stored(store, run.id, redefine)
                    tally[outcome.verdict] += 1
                    advance(top - run.position)
                    if outcome.verdict != "diverged":
                        continue
                    diff = outcome.diff[:DIFF_LINES] if tally["diverged"] <= DIFFS else []
                    if as_json:
                        diverged.append({"run_id": run.id, "step": outcome.step, "summary": outcome.summary})
                    else:
                        show(_verdict(outcome), *([diff_lines([*diff, ""])] if diff else []))
                page = await find(PAGE, page.runs[-1])
    if as_json:
        print_json({"runs": tally.total(), **tally, "divergences": diverged})
    else:
        counts = (Text.assemble(f"{n:,} ", status(verdict)) for verdict, n in tally.items() if n)
        show(*[""] * (tally["diverged"] > DIFFS), facts(plain(counted(tally.total(), "run"), "bold"), *counts))
        if tally["diverged"] > DIFFS:
            show(hint("To see another run's difference, replay it by its id."))
    return int(tally["diverged"] > 0)


def _verdict(outcome: Replay) -> Text:
    return Text("  ").join([plain(outcome.run_id[:12], "bold"), status(outcome.verdict), plain(outcome.summary)])
