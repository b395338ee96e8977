"""`agentlog trace`."""

import click

from agentlog.catalog.problems import suggestion
from agentlog.cli.display import show
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.cli.sources import is_file, open_source
from agentlog.cli.trace_view import exchange_view, header, step_hint, trace_view
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.projections import trace as projection


@click.command()
@click.argument("source")
@click.option("--step", metavar="STEP", help="Show this step's exact request and response, such as round/1/critic.")
@click.option("--full", is_flag=True, help="Do not shorten the prompt and the answer.")
@json_option
@with_location
async def trace(location: Location, source: str, step: str | None, full: bool, as_json: bool) -> None:
    """Show one run, step by step. SOURCE is a run's id, the start of one, or an exported file."""
    async with open_source(location, source) as found:
        record = found.record
        run = projection.trace(record)
        if step is None:
            if as_json:
                return print_json(run)
            show(*trace_view(run, full))
            if run["steps"] and not run["erased"]:
                show(step_hint(run, source if is_file(source) else record.id[:12]))
            return None
        if step not in record.steps:
            nearest = suggestion(step, record.steps) or "; without --step, its steps are listed"
            raise UserError(f"the run has no step {step!r}{nearest}")
        entries = (entry for entry in run["steps"] if entry["step"] == step)
        attempts = [
            entry | projection.exchange(record, attempt, found.memory)
            for entry, attempt in zip(entries, record.steps[step], strict=True)
        ]
        if as_json:
            return print_json({"run_id": record.id, "step": step, "attempts": attempts})
        return show(*header(run), *(line for attempt in attempts for line in exchange_view(attempt)))
