"""`agentlog diff`."""

from dataclasses import asdict

import click
from rich.text import Text

from agentlog.audit.comparison import compare
from agentlog.cli.display import diff_lines, duration, facts, money, plain, show, status
from agentlog.cli.shared import json_option, print_json, with_location
from agentlog.cli.sources import open_source
from agentlog.errors import UserError
from agentlog.log.location import Location
from agentlog.projections.view import RunView, run_view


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
        show(_side("- a", run_view(first.record), "red"), _side("+ b", run_view(second.record), "green"), "")
    width = max(len(part.name) for part in parts)
    for part in parts:
        name = plain(part.name.ljust(width), "dim" if part.state == "same" else "bold")
        show(Text.assemble(name, "  ", plain("same", "dim") if part.state == "same" else status(part.state)))
        for aspect, lines in part.diffs.items():
            header_lines = 3 if lines[2].startswith("@") else 2  # the two file names, and the first hunk's range
            show(plain(f"  {aspect}", "dim"), diff_lines(lines[header_lines:], "    "))
    return int(not same)


def _side(label: str, run: RunView, style: str) -> Text:
    spent = run.tokens and f"{run.tokens:,} tokens", run.cost and f"cost {money(run.cost)}"
    about = facts(status(run.status), duration(run.elapsed_ms), *spent)
    return Text("  ").join([plain(label, style), plain(run.id, "bold"), about])
