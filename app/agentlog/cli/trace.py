"""`agentlog trace`: a tree of steps, with a bar for the time of each."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import click
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from agentlog.audit.chain import counted
from agentlog.catalog.problems import suggestion
from agentlog.cli import display
from agentlog.cli.display import clock, duration, facts, heading, indented, money, one_line, plain, show, status
from agentlog.cli.options import json_option, with_location
from agentlog.cli.output import print_json
from agentlog.cli.selection import is_file, open_source
from agentlog.differences import outline
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.events.runs import METERED
from agentlog.log.location import Location
from agentlog.projections.trace import exchange, step_json, trace_json
from agentlog.projections.view import RunView, StepView, run_view

if TYPE_CHECKING:
    from agentlog.audit.source import Source

PREVIEW_LINES, PREVIEW_CHARS = 12, 1200
NARROW = 100  # in a terminal with fewer columns, the table shows tokens or cost but not both
_LEVEL = re.compile(r"^tools/[^/]+$|[^/]+(?:/\d+(?![^/]))?")  # a number belongs to the word before it: `round/2`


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


@dataclass
class Branch:
    attempts: list[StepView] = field(default_factory=list)
    children: dict[str, "Branch"] = field(default_factory=dict)


def render_trace(run: RunView, full: bool) -> Iterator[RenderableType]:
    yield from render_header(run)
    if run.erased or run.prompt is None:
        yield plain("\nThis run has been erased. Its steps, times and tokens remain.", display.ODD)
    else:
        yield from _text("Prompt", run.prompt, full)
    if run.steps:
        yield from ("", _step_table(run))
    if run.marks or run.notes:
        yield ""
    for mark in run.marks:
        when = f"{mark.label} at {duration(mark.offset_ms)}"
        yield plain(f"{when}: {mark.detail}" if mark.detail not in (None, run.detail) else when, display.ODD)
    for note in run.notes:
        yield plain(f"Note: {note}", display.ODD)
    if run.answer is not None:
        yield from _text("Answer", run.answer, full)
    elif run.detail:
        yield from _text("No answer", run.detail, full)
    if run.partial_answer:
        yield from _text("Partial answer", run.partial_answer, full)


def render_header(run: RunView) -> Iterator[Text]:
    yield Text("  ").join([plain(f"Run {run.id}", "bold"), facts(status(run.status), run.code)])
    yield facts(
        f"{run.agent} ({run.strategy})" if run.agent else run.strategy,
        f"fork of {run.parent}" if run.parent else f"called by {run.owner}",
        run.request_id and f"request {run.request_id}",
        run.subject and f"about {run.subject}",
        *(f"{name}={value}" for name, value in run.labels.items()),
        run.turn > 1 and f"turn {run.turn} of conversation {run.conversation}",
    )
    yield facts(
        f"{clock(run.started_at)} UTC",
        duration(run.elapsed_ms),
        counted(len(run.step_names), "step"),
        run.tokens and counted(run.tokens, "token"),
        run.cost and f"cost {money(run.cost)}",
    )


def step_hint(run: RunView, source: str) -> Text:
    step = next((step for step in run.steps if step.error), run.steps[-1])
    return display.hint(f"A step's request and response: agentlog trace {shlex.join([source, '--step', step.name])}")


def render_exchange(step: StepView, exchange: Json) -> Iterator[RenderableType]:
    """One attempt, with what `projections.trace.exchange` gives for it."""
    yield Text.assemble(heading(f"Step {step.name}"), "  ", status(step.status))
    yield facts(
        f"{step.agent} ({step.kind})" if step.agent else step.kind,
        f"attempt {step.attempt}",
        duration(step.elapsed_ms),
        _tokens(step) and f"{_tokens(step)} tokens",
        step.cost and f"cost {money(step.cost)}",
    )
    if step.kind == METERED:
        yield plain("The step above it made this call, so only its usage is recorded.", "dim")
        return
    if not exchange["sent"]:
        note = "not sent"
    else:
        note = "exactly as sent" if exchange["exact"] else "NOT as sent: a turn that it held has been erased"
    yield heading("Request", note)
    yield plain("\n".join(outline(exchange["request"], "  ")))
    if response := exchange["response"]:
        yield heading("Response")
        if response["text"] or "data" not in response:
            yield indented(response["text"])
        if "data" in response:
            yield plain("\n".join(outline(response["data"], "  ")), "dim" if response["text"] else "")
    if exchange["error"]:
        yield heading("Error")
        yield indented(exchange["error"], display.BAD)


def _text(title: str, text: str, full: bool) -> Iterator[RenderableType]:
    shown = text if full else "\n".join(text[:PREVIEW_CHARS].split("\n")[:PREVIEW_LINES])
    yield heading(title)
    yield indented(shown)
    if shown != text:
        yield plain(f"  … {len(text) - len(shown):,} more characters; --full shows them", "dim")


def _step_table(run: RunView) -> Table:
    width = display.console().width
    bar_cells, table = max(8, min(40, (width - 40) // 3)), display.table()
    table.add_column("STEP", no_wrap=True, max_width=width // 2)
    table.add_column(no_wrap=True)
    table.add_column("TIME", justify="right", no_wrap=True)
    used = [title for title, total in (("TOKENS", run.tokens), ("COST", run.cost)) if total]
    usage_columns = used[:1] if width < NARROW else used
    for title in usage_columns:
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("OUTCOME", ratio=1, no_wrap=True)
    for label, step in _rows(_tree(run.steps), None):
        if step is None:
            table.add_row(label)
            continue
        usage = {"TOKENS": _tokens(step), "COST": money(step.cost)}
        outcome = one_line(step.error or _reply(step), "" if step.error else "dim")
        if step.status != "ok" or run.erased:
            outcome = Text(" ", no_wrap=True, overflow="ellipsis").join([status(step.status), outcome])
        timing: list[Text | str]
        timing = [_bar(step, run.elapsed_ms, bar_cells), duration(step.elapsed_ms)] if step.taken else ["", ""]
        table.add_row(label, *timing, *map(usage.get, usage_columns), outcome)
    return table


def _tree(steps: list[StepView]) -> Branch:
    root = Branch()
    for step in sorted(steps, key=lambda step: not step.name.startswith("tools/")):  # skills' tools come first
        node = root
        for level in _LEVEL.findall(step.name):
            node = node.children.setdefault(level, Branch())
        node.attempts.append(step)
    return root


def _rows(parent: Branch, indent: str | None) -> Iterator[tuple[Text, StepView | None]]:
    """A label for each attempt, and for each level that has none. The top level has no `indent` and no lines."""
    for n, (name, node) in enumerate(parent.children.items(), 1):
        if indent is None:
            connector, child_indent = "", ""
        elif n == len(parent.children):
            connector, child_indent = indent + "└ ", indent + "  "
        else:
            connector, child_indent = indent + "├ ", indent + "│ "
        if not node.attempts:
            yield Text.assemble((connector, "dim"), plain(name)), None
        for step in node.attempts:
            lines = connector if step is node.attempts[-1] else connector.replace("└", "├")
            tags = _tags(step, retried=len(node.attempts) > 1)
            yield Text.assemble((lines, "dim"), plain(name), plain(f" {tags}", "dim")), step
        yield from _rows(node, child_indent)


def _tags(step: StepView, retried: bool) -> str:
    agent = None if step.agent in step.name.split("/") else step.agent
    tags = [agent, step.tool, "writes" if step.writes else None, f"try {step.attempt}" if retried else None]
    return ", ".join(filter(None, tags))


def _bar(step: StepView, total_ms: float, cells: int) -> Text:
    scale = cells / max(total_ms, 0.001)
    start = max(0, min(cells - 1, int(step.offset_ms * scale)))
    length = max(1, min(cells - start, round(step.elapsed_ms * scale)))
    style = display.STATUS_STYLES.get(step.status, display.ODD)
    return Text.assemble(("·" * start, "dim"), ("━" * length, style), ("·" * (cells - start - length), "dim"))


def _tokens(step: StepView) -> str:
    if not step.tokens:
        return ""
    return f"{'~' * step.estimated}{step.prompt_tokens:,} → {step.completion_tokens:,}"


def _reply(step: StepView) -> str | None:
    return step.text or (f"calls {', '.join(step.calls)}" if step.calls else None)
