"""`agentlog fork`."""

import shlex
from pathlib import Path
from typing import Any

import click

from agentlog.cli.display import hint, show
from agentlog.cli.shared import config_option, json_option, print_json, server_options, with_location
from agentlog.cli.sources import open_source
from agentlog.cli.trace_display import render_trace
from agentlog.engine.records import load_record
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.projections.trace import trace_json
from agentlog.projections.view import run_view
from agentlog.runtime.operations import FilesNotSent, Target, open_operations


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
    async with open_source(location, source) as parent:
        try:
            async with open_operations(Target(location, url, token), "fork", config) as operations:
                run_id = await operations.fork(parent, Changes(**changes))
                async for _ in operations.follow(run_id):
                    pass
        except FilesNotSent:
            raise UserError(_elsewhere(location, source, parent.foreign)) from None
    async with location.open(write=False) as store:
        record = await load_record(store, run_id)
    assert record
    if as_json:
        print_json(trace_json(run_view(record)))
    else:
        show(
            *render_trace(run_view(record), full=False),
            hint(f"Compare them: agentlog diff {shlex.quote(source)} {run_id[:12]}"),
        )
    return int(record.status != "completed")


def _elsewhere(location: Location, source: str, is_file: bool) -> str:
    file, folder = shlex.quote(source if is_file else f"{source}.jsonl"), shlex.quote(str(location.data_dir))
    first = "" if is_file else f"  agentlog export {source} -o {file} --data-dir {folder}\n"
    return (
        f"a server holds {location.data_dir}, and is sent no files. Fork in another folder, "
        f"with a --config that defines the run's agents:\n{first}  agentlog fork {file} --data-dir scratch ..."
    )
