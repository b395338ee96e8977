"""`agentlog check`."""

from pathlib import Path

import click

from agentlog.catalog.config import load_config
from agentlog.catalog.entries import KINDS
from agentlog.cli.shared import json_option, print_json, printable, with_location
from agentlog.errors import UserError
from agentlog.log.location import Location


@click.command()
@click.option(
    "--config", "config_file", required=True, type=click.Path(path_type=Path), help="A YAML or JSON config file."
)
@json_option
@with_location
async def check(location: Location, config_file: Path, as_json: bool) -> int:
    """Validate a config file."""
    try:
        config = load_config(config_file)
    except UserError as error:
        if not as_json:
            raise
        print_json({"ok": False, "errors": str(error).splitlines()})
        return 2
    names = {kind: [entry.name or entry.id for entry in getattr(config, kind)] for kind in KINDS}
    warnings = list(config.unset_variables())
    if as_json:
        print_json({"ok": True, **names, "warnings": warnings})
        return 0
    click.echo(f"{config_file} is valid.")
    for kind, listed in names.items():
        if listed:
            click.echo(printable(f"  {kind}: {', '.join(listed)}"))
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    return 0
