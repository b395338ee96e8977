"""The `agentlog` command. Exit status: 0 fine, 1 the answer is no, 2 wrong use or bad config."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from agentlog import __version__
from agentlog.errors import Refused, UserError

# Each command's module, which is imported only when it is needed. The help lists them in this order.
COMMANDS = {
    "init": "init",
    "serve": "serve",
    "check": "catalog",
    "run": "run",
    "agents": "catalog",
    "versions": "versions",
    "hubs": "hubs",
    "call": "call",
    "runs": "browse",
    "trace": "trace",
    "tail": "browse",
    "usage": "usage",
    "replay": "debug",
    "fork": "debug",
    "diff": "debug",
    "eval": "eval",
    "approvals": "approvals",
    "verify": "verify",
    "checkpoint": "evidence",
    "export": "evidence",
    "erase": "erase",
    "hold": "hold",
    "backup": "maintenance",
    "restore": "restore",
    "rebuild": "maintenance",
    "migrate": "maintenance",
    "rotate-key": "rotate_key",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"agentlog.cli.{COMMANDS[name]}"), name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UserError, Refused) as error:
            from agentlog.cli.output import printable

            click.echo(printable(error.code.description if isinstance(error, Refused) else str(error)), err=True)
            ctx.exit(2)
        except MemoryError:
            click.echo("there is not enough memory for this, so it was not finished", err=True)
            ctx.exit(2)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="agentlog")
def main() -> None:
    """Serve LLM agents over MCP and HTTP, with every execution on an append-only log."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, since recorded text may hold any character
