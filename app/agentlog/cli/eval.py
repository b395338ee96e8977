"""`agentlog eval`: testing a change against recorded runs."""

import math
import shlex
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

import click
from rich.text import Text

from agentlog import limits
from agentlog.audit.chain import counted
from agentlog.cli.display import diff_lines, facts, hint, money, plain, progress, show, status
from agentlog.cli.options import config_option, json_option, unwind_on_termination, with_location
from agentlog.cli.output import print_json, printable
from agentlog.cli.selection import checked_filter, filter_options, given_filters, open_source, refusing_altered_runs
from agentlog.diagnostics import log_to_stderr
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.runtime.queries import open_queries

if TYPE_CHECKING:
    from agentlog.audit.source import Source
    from agentlog.evaluation.report import EvalReport

SHOWN_CASES = 20  # of each verdict; later ones get one line each
SHOWN_LINES = 40
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("eval")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@config_option
@filter_options
@click.option("--judge", metavar="AGENT", help="An agent of the config that decides if a changed answer is harmless.")
@click.option("--live-reads", is_flag=True, help="Send the reads that are not on the record. Writes are never sent.")
@click.option(
    "--jobs", default=8, show_default=True, type=click.IntRange(1, limits.EVAL_JOBS), help="Cases at the same time."
)
@click.option("--max-cost", type=click.FloatRange(min=0), help="Call no more models once this much has been spent.")
@click.option("-o", "--output", type=_FOLDER, help="Keep each case here. Give it again to resume without paying twice.")
@click.option("--accept", is_flag=True, help="Make a suite's changed cases its new baseline.")
@click.option("--save-suite", type=_FOLDER, help="Run nothing, and add the runs that the filters pick to this suite.")
@click.option("--junit", type=click.File("wb", lazy=False), help="Also write the report to this file, as JUnit XML.")
@json_option
@with_location
async def eval(
    location: Location,
    files: tuple[Path, ...],
    config_file: Path | None,
    judge: str | None,
    live_reads: bool,
    jobs: int,
    max_cost: float | None,
    output: Path | None,
    accept: bool,
    save_suite: Path | None,
    junit: Any,
    as_json: bool,
    **filters: Any,
) -> int:
    """Run recorded runs again under a changed config, and report which answers and writes change.

    FILES are exports, or suites of them. Without any, it takes the runs of the log that the filters pick.
    Models are called only where a request differs, and tools get their recorded results.
    """
    from agentlog.catalog.config import load_config
    from agentlog.evaluation.report import EvalReport
    from agentlog.evaluation.runner import SCRATCH_FOLDER, EvalOptions, open_evaluation
    from agentlog.evaluation.suites import EXPECTATIONS, Baseline, baselines_in, make_folder

    if save_suite:
        if files or config_file or judge or accept or output:
            raise click.UsageError("--save-suite runs nothing, and takes only filters.")
        make_folder(save_suite, location.data_dir)
        return await _save_suite(location, filters, save_suite, as_json)
    if not config_file:
        raise click.UsageError("Give the changed definitions with --config.")
    if files and given_filters(filters):
        raise click.UsageError("Give either FILES or filters.")
    if max_cost is not None and math.isnan(max_cost):
        raise click.UsageError("--max-cost must be a number.")
    config, baselines = load_config(config_file), baselines_in(files)
    if accept and not (files and all(baseline.expected for baseline in baselines)):
        raise click.UsageError(f"--accept rewrites the files of a suite: give a folder that has an {EXPECTATIONS}.")
    if output:
        if output.resolve() in {Path(baseline.name).resolve().parent for baseline in baselines}:
            raise click.UsageError("-o must be another folder than the one that the runs are in.")
        for folder in (output, output / SCRATCH_FOLDER):
            make_folder(folder, location.data_dir)
        click.echo(f"{output} will hold customers' words, and erasure does not reach it.", err=True)
    options = EvalOptions(
        jobs=jobs, live_reads=live_reads, max_cost=max_cost, judge=judge, accept=accept, output=output
    )

    log_to_stderr("error")  # the engine warns of each case that fails, which the report says better
    unwind_on_termination()  # the scratch log holds customers' words
    async with AsyncExitStack() as stack:
        served = None if files else await stack.enter_async_context(open_queries(location))
        run_ids = [run.id async for run in served.each(await checked_filter(served, filters))] if served else []
        count = len(run_ids or baselines)
        report = EvalReport(stack.enter_context(TemporaryFile()), count)  # noqa: SIM115
        async with open_evaluation(config, options, served, partial(_read_file, location)) as evaluation:
            with progress("Evaluating", count) as advance:
                await evaluation.run(baselines or map(Baseline, run_ids), report, advance)
        return _print_report(report, junit, as_json)


def _print_report(report: "EvalReport", junit: Any, as_json: bool) -> int:
    from agentlog.evaluation.formats import report_json, report_junit

    if junit:
        junit.writelines(report_junit(report))
        junit.flush()
    if not report.total:
        raise UserError(f"nothing was checked: {_skipped(report) or 'no run matches'}")
    if as_json:
        for line in report_json(report):
            click.echo(printable(line))
    else:
        for text in chain(_cases(report), _totals(report)):
            show(text)
    return int(report.not_passed > 0)


async def _read_file(location: Location, file: str) -> "Source":
    try:
        async with open_source(location, file) as source:
            return source
    except click.ClickException as error:
        raise UserError(error.message) from None


async def _save_suite(location: Location, filters: dict[str, Any], folder: Path, as_json: bool) -> int:
    from agentlog.evaluation.suites import add_to_suite

    async with open_queries(location) as queries:
        with refusing_altered_runs():
            count = await add_to_suite(queries, await checked_filter(queries, filters), folder)
    if not count:
        raise UserError("nothing was saved: no finished run matches")
    warning = "They hold customers' words, and erasure does not reach them: read them before you commit them."
    if as_json:
        print_json({"suite": str(folder), "runs": count, "warning": warning})
    else:
        show(plain(f"Saved {counted(count, 'run')} in {folder}."), plain(warning, "yellow"))
    return 0


def _cases(report: "EvalReport") -> Iterator[Text]:
    from agentlog.evaluation.formats import case_lines

    shown = dict.fromkeys(report.counts, 0)
    for case in takewhile(lambda case: case.verdict != "same", report.cases()):
        name = case.name[:12] if case.name == case.run_id else case.name
        yield Text("  ").join([plain(name, "bold"), status(case.verdict), *[status("accepted")] * case.accepted])
        shown[case.verdict] += 1
        if shown[case.verdict] <= SHOWN_CASES:
            lines = [line[:500] for line in islice(case_lines(case), SHOWN_LINES + 1)]
            yield diff_lines(lines if len(lines) <= SHOWN_LINES else [*lines[:-1], "..."])
            if case.file and not case.accepted:
                yield plain(f"  agentlog diff {shlex.join([name, case.file])}", "dim")
            yield Text()
    if max(shown.values()) > SHOWN_CASES:
        yield hint("--json has every case in full.\n")


def _totals(report: "EvalReport") -> Iterator[Text]:
    from agentlog.evaluation.cases import Side

    counts = (Text.assemble(f"{n:,} ", status(verdict)) for verdict, n in report.counts.items() if n)
    judged = accepted = 0
    before, after = Side(), Side()
    for case in report.cases():
        judged += bool(case.judgement and case.passed and not case.accepted)
        accepted += case.accepted
        if not case.detail:  # a case that ended early would look like a saving
            before.add(case.before)
            after.add(case.after)
    yield facts(
        plain(counted(report.total, "case"), "bold"),
        *counts,
        judged and f"{judged:,} judged harmless (model-labelled)",
        accepted and f"{accepted:,} accepted",
    )
    tokens, cost = (before.tokens, after.tokens), (before.cost, after.cost)
    if any(tokens):
        costs = any(cost) and f"cost {money(cost[0]) or 0} before, {money(cost[1]) or 0} after"
        yield facts(f"tokens {tokens[0]:,} before, {tokens[1]:,} after", costs)
    paid = f", which cost {money(report.cost)}" if report.cost else ""
    yield plain(f"This check made {counted(report.model_calls, 'model call')}{paid}.", "dim")
    if report.skipped:
        yield plain(f"It {_skipped(report)}.", "dim")


def _skipped(report: "EvalReport") -> str:
    reasons = ", ".join(f"{n:,} {why}" for why, n in report.skipped.items())
    return reasons and f"passed over {counted(report.skipped.total(), 'run')}: {reasons}"
