"""`agentlog trace`."""

from typing import TYPE_CHECKING

import click

from agentlog.catalog.problems import suggestion
from agentlog.cli.display import show
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.cli.sources import is_file, open_source
from agentlog.cli.trace_display import render_exchange, render_header, render_trace, step_hint
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.projections.trace import exchange, step_json, trace_json
from agentlog.projections.view import RunView, run_view

if TYPE_CHECKING:
    from agentlog.audit.source import Source


@click.command()
@click.argument("source")
@click.option("--step", metavar="STEP", help="Show this step's exact request and response, such as round/1/critic.")
@click.option("--full", is_flag=True, help="Do not shorten the prompt and the answer.")
@json_option
@with_location
async def trace(location: Location, source: str, step: str | None, full: bool, as_json: bool) -> None:
    """Show one run, step by step. SOURCE is a run's id, the start of one, or an exported file."""
    async with open_source(location, source) as found:
        run = run_view(found.record)
        if step is not None:
            _show_step(found, run, step, as_json)
        elif as_json:
            print_json(trace_json(run))
        else:
            show(*render_trace(run, full))
            if run.steps and not run.erased:
                show(step_hint(run, source if is_file(source) else run.id[:12]))


def _show_step(source: "Source", run: RunView, name: str, as_json: bool) -> None:
    record = source.record
    if name not in record.steps:
        nearest = suggestion(name, record.steps) or "; without --step, its steps are listed"
        raise UserError(f"the run has no step {name!r}{nearest}")
    steps = [step for step in run.steps if step.name == name]
    exchanges = [exchange(record, attempt, source.memory) for attempt in record.steps[name]]
    attempts = zip(steps, exchanges, strict=True)
    if as_json:
        print_json({"run_id": run.id, "step": name, "attempts": [step_json(step) | sent for step, sent in attempts]})
    else:
        show(*render_header(run), *(line for step, sent in attempts for line in render_exchange(step, sent)))
