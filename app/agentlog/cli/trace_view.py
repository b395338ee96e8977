"""A trace in the terminal: a tree of steps, with a bar for the time of each."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from agentlog.audit.chain import counted
from agentlog.audit.differences import outline
from agentlog.cli import display
from agentlog.cli.display import duration, facts, heading, indented, money, one_line, plain, status
from agentlog.log.events import Json

PREVIEW_LINES, PREVIEW_CHARS = 12, 1200
NARROW = 100
UNTAKEN = ("reused", "given")
_LEVEL = re.compile(r"^tools/[^/]+$|[^/]+(?:/\d+(?![^/]))?")  # a number belongs to the word before it: `round/2`


@dataclass
class Branch:
    attempts: list[Json] = field(default_factory=list)
    children: dict[str, "Branch"] = field(default_factory=dict)


def trace_view(run: Json, full: bool) -> Iterator[RenderableType]:
    yield from header(run)
    if run["erased"]:
        yield plain("\nThis run has been erased. Its steps, times and tokens remain.", display.ODD)
    else:
        yield from _text("Prompt", run["prompt"], full)
    if run["steps"]:
        yield from ("", _steps(run))
    if run["marks"] or run["notes"]:
        yield ""
    for mark in run["marks"]:
        when = f"{mark['type'].removeprefix('run.').capitalize()} at {duration(mark['offset_ms'])}"
        yield plain(f"{when}: {mark['detail']}" if mark["detail"] not in (None, run["detail"]) else when, display.ODD)
    for note in run["notes"]:
        yield plain(f"Note: {note}", display.ODD)
    if run["answer"] is not None:
        yield from _text("Answer", run["answer"], full)
    elif run["detail"]:
        yield from _text("No answer", run["detail"], full)


def header(run: Json) -> Iterator[Text]:
    yield Text("  ").join([plain(f"Run {run['run_id']}", "bold"), facts(status(run["status"]), run["code"])])
    yield facts(
        f"{run['agent']} ({run['strategy']})" if run["agent"] else run["strategy"],
        f"fork of {run['parent']}" if run["parent"] else f"called by {run['owner']}",
        run["request_id"] and f"request {run['request_id']}",
        run["turn"] > 1 and f"turn {run['turn']} of conversation {run['conversation']}",
    )
    yield facts(
        run["started_at"][:19].replace("T", " ") + " UTC",
        duration(run["ms"]),
        counted(len({step["step"] for step in run["steps"]}), "step"),
        run["tokens"] and counted(run["tokens"], "token"),
        run["cost"] and f"cost {money(run['cost'])}",
    )


def step_hint(run: Json, source: str) -> Text:
    step = next((s for s in run["steps"] if s["error"]), run["steps"][-1])["step"]
    return display.hint(f"A step's request and response: agentlog trace {shlex.join([source, '--step', step])}")


def exchange_view(step: Json) -> Iterator[RenderableType]:
    """One attempt: an entry of a trace's `steps`, with its `exchange`."""
    yield Text.assemble(heading(f"Step {step['step']}"), "  ", status(step["status"]))
    yield facts(
        f"{step['agent']} ({step['kind']})" if step["agent"] else step["kind"],
        f"attempt {step['attempt']}",
        duration(step["ms"]),
        _tokens(step) and f"{_tokens(step)} tokens",
        step["cost"] and f"cost {money(step['cost'])}",
    )
    if step["status"] in (*UNTAKEN, "cached"):
        note = "not sent"
    else:
        note = "exactly as sent" if step["exact"] else "NOT as sent: a turn that it held has been erased"
    yield heading("Request", note)
    yield plain("\n".join(outline(step["request"], "  ")))
    if response := step["response"]:
        yield heading("Response")
        if response["text"] or "data" not in response:
            yield indented(response["text"])
        if "data" in response:
            yield plain("\n".join(outline(response["data"], "  ")), "dim" if response["text"] else "")
    elif step["error"]:
        yield heading("Error")
        yield indented(step["error"], display.BAD)


def _text(title: str, text: str, full: bool) -> Iterator[RenderableType]:
    shown = text if full else "\n".join(text[:PREVIEW_CHARS].split("\n")[:PREVIEW_LINES])
    yield heading(title)
    yield indented(shown)
    if shown != text:
        yield plain(f"  … {len(text) - len(shown):,} more characters; --full shows them", "dim")


def _steps(run: Json) -> Table:
    root = Branch()
    for step in sorted(run["steps"], key=lambda step: not step["step"].startswith("tools/")):  # skills' tools first
        node = root
        for level in _LEVEL.findall(step["step"]):
            node = node.children.setdefault(level, Branch())
        node.attempts.append(step)
    width = display.console().width
    cells, table = max(8, min(40, (width - 40) // 3)), display.table()
    table.add_column("STEP", no_wrap=True, max_width=width // 2)
    table.add_column(no_wrap=True)
    table.add_column("TIME", justify="right", no_wrap=True)
    metered = [name for name in ("tokens", "cost") if run[name]][: 1 if width < NARROW else 2]
    for name in metered:
        table.add_column(name.upper(), justify="right", no_wrap=True)
    table.add_column("OUTCOME", ratio=1, no_wrap=True)
    for label, step in _rows(root, None):
        if step is None:
            table.add_row(label)
            continue
        spent = {"tokens": _tokens(step), "cost": money(step["cost"])}
        outcome = one_line(step["error"] or _said(step), "" if step["error"] else "dim")
        if step["status"] != "ok" or run["erased"]:
            outcome = Text(" ", no_wrap=True, overflow="ellipsis").join([status(step["status"]), outcome])
        timing: list[Text | str]
        timing = ["", ""] if step["status"] in UNTAKEN else [_bar(step, run["ms"], cells), duration(step["ms"])]
        table.add_row(label, *timing, *map(spent.get, metered), outcome)
    return table


def _rows(parent: Branch, stem: str | None) -> Iterator[tuple[Text, Json | None]]:
    for n, (name, node) in enumerate(parent.children.items(), 1):
        last = n == len(parent.children)
        twig, below = ("", "") if stem is None else (stem + "└ ", stem + "  ") if last else (stem + "├ ", stem + "│ ")
        if not node.attempts:
            yield Text.assemble((twig, "dim"), plain(name)), None
        for step in node.attempts:
            about = [step["agent"] if step["agent"] not in step["step"].split("/") else None, step["tool"]]
            about += ["writes" if step["writes"] else None, f"try {step['attempt']}" if node.attempts[1:] else None]
            branch = twig if step is node.attempts[-1] else twig.replace("└", "├")
            yield Text.assemble((branch, "dim"), plain(name), plain(f" {', '.join(filter(None, about))}", "dim")), step
        yield from _rows(node, below)


def _bar(step: Json, total_ms: float, cells: int) -> Text:
    scale = cells / max(total_ms, 0.001)
    start = max(0, min(cells - 1, int(step["offset_ms"] * scale)))
    length = max(1, min(cells - start, round(step["ms"] * scale)))
    style = display.STATUS_STYLES.get(step["status"], display.ODD)
    return Text.assemble(("·" * start, "dim"), ("━" * length, style), ("·" * (cells - start - length), "dim"))


def _tokens(step: Json) -> str:
    if not (step["prompt_tokens"] or step["completion_tokens"]):
        return ""
    return f"{'~' * step['estimated']}{step['prompt_tokens']:,} → {step['completion_tokens']:,}"


def _said(step: Json) -> str | None:
    text: str | None = step["text"]
    return text or (f"calls {', '.join(step['calls'])}" if step["calls"] else None)
