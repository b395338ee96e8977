"""`agentlog diff`."""

from dataclasses import asdict

import click
from rich.text import Text

from agentlog.audit.comparison import compare
from agentlog.cli.display import diff_lines, duration, facts, money, plain, show, status
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.cli.sources import open_source
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.location import Location
from agentlog.projections.trace import trace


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
        show(_side("a", trace(first.record), "red"), _side("b", trace(second.record), "green"), "")
    width = max(len(part.name) for part in parts)
    for part in parts:
        name = plain(part.name.ljust(width), "dim" if part.state == "same" else "bold")
        show(Text.assemble(name, "  ", plain("same", "dim") if part.state == "same" else status(part.state)))
        for aspect, lines in part.diffs.items():
            show(plain(f"  {aspect}", "dim"), diff_lines(lines[3:] if lines[2][0] == "@" else lines[2:], "    "))
    return int(not same)


def _side(name: str, run: Json, style: str) -> Text:
    spent = run["tokens"] and f"{run['tokens']:,} tokens", run["cost"] and f"cost {money(run['cost'])}"
    about = facts(status(run["status"]), duration(run["ms"]), *spent)
    return Text("  ").join([plain(f"{'-' if name == 'a' else '+'} {name}", style), plain(run["run_id"], "bold"), about])
