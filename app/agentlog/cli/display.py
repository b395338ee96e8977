"""How commands look. Recorded text reaches the terminal only through `plain`, so it is never markup or a control."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from agentlog.cli.output import printable
from agentlog.log.event import iso, to_the_second

GOOD, BAD, ODD = "green", "red", "yellow"
STATUS_STYLES = {
    **dict.fromkeys(("completed", "ok", "identical", "same", "approved", "accepted"), GOOD),
    **dict.fromkeys(("failed", "error", "timeout", "incomplete", "unknown", "diverged", "actions_changed"), BAD),
    "altered": BAD,
    **dict.fromkeys(("running", "cached", "reused", "given"), "cyan"),
}
PIPED_WIDTH, UNWRAPPED = 120, 10**9
_DIFF_STYLES = {"+": GOOD, "-": BAD, "@": "dim"}


def console() -> Console:
    terminal = Console(highlight=False, markup=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = max(terminal.width, PIPED_WIDTH)
    return terminal


def show(*lines: RenderableType) -> None:
    terminal = console()
    for line in lines:
        if isinstance(line, Text | str):
            terminal.print(line, soft_wrap=True)  # the terminal wraps it, so that it can be copied
        elif terminal.is_terminal:
            terminal.print(line)
        else:  # for a file or a pipe, prose is not wrapped and nothing is padded
            width = terminal.width if isinstance(line, Table) and line.expand else UNWRAPPED
            for row in terminal.render_lines(line, terminal.options.update_width(width), pad=False):
                print("".join(segment.text for segment in row).rstrip(" "))


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def one_line(text: str | None, style: str = "") -> Text:
    line = plain(" ".join((text or "")[:400].split()), style)
    line.no_wrap, line.overflow = True, "ellipsis"
    return line


def status(name: str) -> Text:
    return plain(name, STATUS_STYLES.get(name, ODD))


def facts(*items: object) -> Text:
    return Text.assemble((" · ", "dim")).join(item if isinstance(item, Text) else plain(item) for item in items if item)


def heading(title: str, note: str = "") -> Text:
    return Text.assemble("\n", plain(title, "bold"), plain(note and f"  {note}", "dim"))


def hint(text: str) -> Text:
    return plain(f"\n{text}", "dim")


def indented(text: str, style: str = "") -> Text:
    return plain("  " + text.replace("\r\n", "\n").replace("\n", "\n  "), style)


def bullets(mark: Text, sentences: Iterable[str]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(width=3, justify="right")
    grid.add_column(overflow="fold")
    for sentence in sentences:
        grid.add_row(mark, plain(sentence))
    return grid


def diff_lines(lines: Iterable[str], indent: str = "  ") -> Text:
    return Text("\n").join(plain(indent + line, _DIFF_STYLES.get(line[:1], "")) for line in lines)


def table() -> Table:
    return Table(box=None, header_style="dim", pad_edge=False, expand=True)


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.1f} ms" if ms < 10 else f"{ms:.0f} ms"
    return f"{ms / 1000:.2f} s" if ms < 60_000 else f"{ms / 60_000:.1f} min" if ms < 6e6 else f"{ms / 3.6e6:.1f} h"


def money(cost: float) -> str:
    """In the unit of the agents' prices, to three figures."""
    return "" if not cost else f"{cost:,.2f}" if cost >= 1 else f"{float(f'{cost:.3g}'):.9f}".rstrip("0")


def clock(at: int) -> str:
    return to_the_second(iso(at))


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """A bar on standard error, if that is a terminal. Tell it how far the work has got."""
    if not sys.stderr.isatty():
        yield int
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)
