"""`agentlog replay`, `fork` and `diff`: running a recorded run again, and seeing what changes."""

import shlex
from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from agentlog.audit.chain import counted
from agentlog.audit.comparison import compare
from agentlog.cli.display import diff_lines, duration, facts, hint, money, plain, progress, show, status
from agentlog.cli.options import config_option, json_option, server_options, unwind_on_termination, with_location
from agentlog.cli.output import print_json, printable
from agentlog.cli.selection import checked_filter, filter_options, given_filters, open_source
from agentlog.cli.trace import render_trace
from agentlog.engine.records import load_record
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.projections.record import Record
from agentlog.projections.trace import trace_json
from agentlog.projections.view import RunView, run_view
from agentlog.runtime.operations import FilesNotSent, Target, open_operations
from agentlog.runtime.queries import open_queries

if TYPE_CHECKING:
    from agentlog.audit.replay import Redefinition, Replay
    from agentlog.catalog.config import Config

FULL_DIFFS = 3  # with --all, later divergences get one line each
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
    from agentlog.audit.replay import replay as replay_source

    if everything == (source is not None) or (source and given_filters(filters)):
        raise click.UsageError("Give either a SOURCE, or --all and its filters.")
    config = None
    if config_file:
        from agentlog.catalog.config import load_config

        config = load_config(config_file)
    if source is None:
        return await _replay_all(location, filters, config, as_json)
    async with open_source(location, source) as found:
        outcome = await replay_source(found, _redefinition(config))
    if as_json:
        print_json(asdict(outcome))
    else:
        show(_verdict(outcome), *([diff_lines(["", *outcome.diff])] if outcome.diff else []))
    return int(outcome.verdict != "identical")


def _redefinition(config: "Config | None") -> "Redefinition | None":
    if config is None:
        return None
    from agentlog.audit.redefinition import redefined

    return partial(redefined, config)


async def _replay_all(location: Location, filters: dict[str, Any], config: "Config | None", as_json: bool) -> int:
    from agentlog.audit.replay_many import Replayer

    tally = Counter(identical=0, diverged=0, erased=0, altered=0, not_loaded=0)
    listed: dict[str, list[Json]] = {"diverged": [], "altered": []}
    missing_code = None
    async with open_queries(location) as queries:
        only, replayer = await checked_filter(queries, filters), Replayer(queries.store, config)
        with progress("Replaying", top := await queries.store.settled()) as advance:
            async for run in queries.each(only):
                with_diff = not as_json and tally["diverged"] < FULL_DIFFS
                outcome = await replayer.replay(run, with_diff=with_diff)
                tally[outcome.verdict] += 1
                advance(top - run.position)
                if outcome.verdict == "not_loaded":
                    missing_code = outcome.summary
                elif outcome.verdict in listed and as_json:
                    listed[outcome.verdict].append({"run_id": run.id, "step": outcome.step, "summary": outcome.summary})
                elif outcome.verdict in listed:
                    diff = outcome.diff[:DIFF_LINES] if with_diff else []
                    show(_verdict(outcome), *([diff_lines([*diff, ""])] if diff else []))
    if not tally.total() and (config or given_filters(filters)):
        raise UserError("nothing was replayed: no run matches")
    if config and not (replayer.has_used_config or tally["altered"]):
        raise UserError("nothing was checked: the config defines no agent, team or skill of these runs")
    if as_json:
        print_json(
            {"runs": tally.total(), **tally, "divergences": listed["diverged"], "alterations": listed["altered"]}
        )
    else:
        _show_tally(tally)
    if missing_code:
        click.echo(printable(f"{counted(tally['not_loaded'], 'run')} could not be replayed: {missing_code}"), err=True)
    if tally["diverged"] or tally["altered"]:
        return 1
    return 2 if missing_code else 0


def _show_tally(tally: Counter[str]) -> None:
    counts = (Text.assemble(f"{n:,} ", status(verdict)) for verdict, n in tally.items() if n)
    show(*[""] * (tally["diverged"] > FULL_DIFFS), facts(plain(counted(tally.total(), "run"), "bold"), *counts))
    if tally["diverged"] > FULL_DIFFS:
        show(hint("To see another run's difference, replay it by its id."))


def _verdict(outcome: "Replay") -> Text:
    return Text("  ").join([plain(outcome.run_id[:12], "bold"), status(outcome.verdict), plain(outcome.summary)])


@click.command()
@click.argument("source")
@click.option("--at", required=True, metavar="STEP", help="The first step to take again.")
@click.option("--prompt", help="Another message for the run.")
@click.option("--system-prompt", help="Another system prompt for that step's agent.")
@click.option("--model", help="Another model for that step's agent.")
@click.option("--result", help="Do not take that step, and go on as if it had given this text.")
@config_option
@click.option("--allow-writes", is_flag=True, help="Let it take steps that may change something elsewhere.")
@server_options
@json_option
@with_location
async def fork(
    location: Location,
    source: str,
    config_file: Path | None,
    token: str | None,
    url: str | None,
    as_json: bool,
    **changes: Any,
) -> int:
    """Go on live from a step of a recorded run, as a new run. Steps that do not depend on it are reused.

    With --config, under that file's agents, teams and skills. SOURCE is a run's id, the start of one, or an export.
    """
    from agentlog.audit.fork import Changes
    from agentlog.catalog.config import load_config

    config = load_config(config_file) if config_file else None
    record: Record | None
    async with open_source(location, source) as parent:
        try:
            async with open_operations(Target(location, url, token), "fork", config) as operations:
                run_id = await operations.fork(parent, Changes(**changes))
                async for event in operations.follow(run_id):
                    if event["type"] == "approval.requested":
                        click.echo(
                            printable(f"{event['step']}: waiting for a person; see agentlog approvals"), err=True
                        )
        except FilesNotSent:
            from agentlog.runtime.scratch import fork_to_file

            unwind_on_termination()
            record, file = await fork_to_file(location, parent, Changes(**changes), config)
            name = str(file)
            click.echo(f"A server holds the log, so the fork is in {file}. Erasure does not reach that file.", err=True)
        else:
            async with location.open(write=False) as store:
                name, record = run_id[:12], await load_record(store, run_id)
    assert record
    if as_json:
        print_json(trace_json(run_view(record)))
    else:
        show(
            *render_trace(run_view(record), full=False),
            hint(f"Compare them: agentlog diff {shlex.quote(source)} {name}"),
        )
    return int(record.status != "completed")


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
@with_location
async def diff(location: Location, a: str, b: str, as_json: bool) -> int:
    """Compare two runs, step by step. Each is a run's id, the start of one, or an exported file."""
    async with open_source(location, a) as first, open_source(location, b) as second:
        if erased := [side.record.id for side in (first, second) if side.record.erased]:
            raise UserError(f"run {erased[0]} has been erased")
        parts = list(compare(first, second))
        same = all(part.state == "same" for part in parts)
        if as_json:
            print_json({"a": first.record.id, "b": second.record.id, "same": same, "parts": list(map(asdict, parts))})
            return int(not same)
        show(
            _diff_heading("- a", run_view(first.record), "red"),
            _diff_heading("+ b", run_view(second.record), "green"),
            "",
        )
    width = max(len(part.name) for part in parts)
    for part in parts:
        name = plain(part.name.ljust(width), "dim" if part.state == "same" else "bold")
        show(Text.assemble(name, "  ", plain("same", "dim") if part.state == "same" else status(part.state)))
        for aspect, lines in part.diffs.items():
            header_lines = 3 if lines[2].startswith("@") else 2  # the two file names, and the first hunk's range
            show(plain(f"  {aspect}", "dim"), diff_lines(lines[header_lines:], "    "))
    return int(not same)


def _diff_heading(label: str, run: RunView, style: str) -> Text:
    spent = run.tokens and f"{run.tokens:,} tokens", run.cost and f"cost {money(run.cost)}"
    about = facts(status(run.status), duration(run.elapsed_ms), *spent)
    return Text("  ").join([plain(label, style), plain(run.id, "bold"), about])
