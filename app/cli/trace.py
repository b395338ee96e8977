"""`agentlog trace`."""

import click

from app.cli.shared import json_option, print_json, printable, with_location
from app.engine.reading import load_record
from app.errors import UserError
from app.log.location import Location
from app.log.runs import runs_with_prefix


@click.command()
@click.argument("run")
@json_option
@with_location
async def trace(location: Location, run: str, as_json: bool) -> None:
    """Show one run, step by step."""
    async with location.open(write=False) as store:
        found = await runs_with_prefix(store, run, 2)
        if len(found) != 1 or not (record := await load_record(store, found[0])):
            raise UserError(f"{'several runs begin' if found else 'no run begins'} with {run}")
    steps = [
        {**a.started.envelope, **(a.outcome.envelope if a.outcome else {})}
        for tries in record.steps.values()
        for a in tries
    ]
    if as_json:
        print_json({"run_id": record.id, "status": record.status, "steps": steps, "answer": record.answer})
        return
    for line in (f"run {record.id}: {record.status}", *steps, record.answer or ""):
        click.echo(printable(str(line)))
