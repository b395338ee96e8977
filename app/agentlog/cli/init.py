"""`agentlog init`."""

import shlex
from importlib.resources import files
from pathlib import Path

import click
import orjson

from agentlog.catalog.file_schema import file_schema
from agentlog.cli.output import printable
from agentlog.errors import UserError

CONFIG_FILE, SCHEMA_FILE = "agentlog.yaml", "agentlog.schema.json"


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a commented starting config, and its JSON Schema for editors.

    A config that is there already is kept, so run this again after an upgrade to renew the schema.
    """
    config, schema = folder / CONFIG_FILE, folder / SCHEMA_FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        schema.write_bytes(orjson.dumps(file_schema(), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
        if config.exists():
            click.echo(printable(f"Wrote {schema}, and kept {config} as it is."))
            return
        with config.open("xb") as new:
            new.write(files("agentlog.cli").joinpath("starter.yaml").read_bytes())
    except OSError as error:
        raise UserError(f"{error.filename or folder}: {error.strerror}") from None
    click.echo(printable(f"Wrote {config} and {schema}. To serve it:\n"))
    click.echo("  export MY_APP_SECRET=$(openssl rand -hex 24)")
    click.echo(printable(f"  agentlog serve --config {shlex.quote(str(config))}"))
