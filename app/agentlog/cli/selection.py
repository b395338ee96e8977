"""Which runs a command is about: a `RUN`, a `SOURCE`, or those that the filter options pick."""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agentlog.cli.options import Command
from agentlog.cli.output import printable
from agentlog.errors import MALFORMED, UserError
from agentlog.log.event import Erased
from agentlog.log.filters import STATUS_WORDS, BadFilter, read_filter
from agentlog.log.location import Location
from agentlog.log.runs import runs_with_prefix
from agentlog.log.search import RunFilter
from agentlog.log.store import Store
from agentlog.runtime.queries import Queries

if TYPE_CHECKING:
    from agentlog.audit.source import Source

_RUN = re.compile("[0-9a-fA-F]{1,32}")
_UNITS = {"s": timedelta(seconds=1), "m": timedelta(minutes=1), "h": timedelta(hours=1), "d": timedelta(days=1)}


async def resolve_run(store: Store, prefix: str) -> str:
    found = await runs_with_prefix(store, prefix.lower(), 3) if _RUN.fullmatch(prefix) else []
    if not found:
        raise UserError(f"no run's id begins with {prefix!r}; `agentlog runs` lists them")
    if len(found) > 1:
        raise UserError(f"several runs begin with {prefix}, such as {' and '.join(found[:2])}")
    return found[0]


def is_file(source: str) -> bool:
    return not _RUN.fullmatch(source) or Path(source).is_file()


@contextmanager
def refusing_altered_runs() -> Iterator[None]:
    from agentlog.audit.chain import Tampered

    try:
        yield
    except Tampered as fault:
        raise click.ClickException(printable(f"the run does not verify: {fault}")) from None


@asynccontextmanager
async def open_source(location: Location, source: str) -> AsyncIterator["Source"]:
    """A run of the log, or an export. Either must match its hashes. An export needs no data folder."""
    from agentlog.audit.chain import Tampered, raise_if_out_of_memory
    from agentlog.audit.source import Source

    if not is_file(source):
        try:
            async with location.open(write=False) as store:
                with refusing_altered_runs():
                    stored = await Source.stored(store, run_id := await resolve_run(store, source))
            yield stored
        except Erased:
            raise UserError(f"run {run_id} has been erased") from None
        return

    from agentlog.audit.export_file import read_export
    from agentlog.log.upcasting import UnknownEvent

    try:
        export = read_export(Path(source))
        yield await Source.exported(export.streams, export.definitions)
    except Erased:
        raise UserError(f"the run in {source} has been erased") from None
    except Tampered as fault:
        raise click.ClickException(printable(f"{source} does not verify: {fault}")) from None
    except UnknownEvent as error:
        raise click.ClickException(printable(f"{source}: {error}")) from None
    except (*MALFORMED, AssertionError, StopIteration) as error:  # anyone can sign a file with a key of their own
        raise_if_out_of_memory(error)
        raise click.ClickException(printable(f"{source} is sealed, but holds no run that agentlog wrote")) from None


def _parse_time(ctx: click.Context, param: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d{1,6})([smhd])", text):
            return datetime.now(UTC) - int(ago[1]) * _UNITS[ago[2]]
        return datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise click.BadParameter("give a time such as 2027-01-31T09:00, or an age such as 30m, 12h or 7d") from None


def filter_options(command: Command) -> Command:
    """Each option is passed to the command under the name that `read_filter` gives it."""
    for option in reversed(
        [
            click.option(
                "--text", "q", metavar="PHRASE", help="Only runs with this in a message, answer or tool call."
            ),
            click.option("--subject", help="Only those about this subject."),
            click.option("--label", metavar="NAME[=VALUE]", multiple=True, help="Only those with it. Repeatable."),
            click.option("--app", metavar="ID", help="Only this app's."),
            click.option("--company", metavar="ID", help="Only this company's."),
            click.option("--agent", metavar="NAME", help="Only those that this agent or team took part in."),
            click.option("--skill", metavar="ID", help="Only those whose agents had this skill."),
            click.option("--version", type=int, help="With --agent or --skill, only those of this version of it."),
            click.option("--strategy", metavar="NAME", help="Only those of this strategy."),
            click.option("--tool", metavar="NAME", help="Only those that called this tool."),
            click.option("--status", multiple=True, type=click.Choice(list(STATUS_WORDS)), help="Repeatable."),
            click.option("--code", help="Only those that ended with this error code."),
            click.option("--conversation", metavar="ID", help="Only the turns of this conversation."),
            click.option("--session", "session_id", metavar="ID", help="Only those of this session of the team API."),
            click.option(
                "--request-id", metavar="ID", help="Only those that this requestId or Idempotency-Key started."
            ),
            click.option("--since", metavar="TIME", callback=_parse_time, help="A time in UTC, or an age such as 12h."),
            click.option("--until", metavar="TIME", callback=_parse_time, help="Likewise."),
        ]
    ):
        command = option(command)
    return command


def given_filters(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


async def checked_filter(queries: Queries, options: dict[str, Any]) -> RunFilter:
    """A bad one is refused by its option's name, and so is an app, company, agent or team that does not exist."""
    try:
        only = read_filter(**options)
    except BadFilter as error:
        params = click.get_current_context().command.params
        raise click.BadParameter(error.problem, param=next(p for p in params if p.name == error.name)) from None
    await queries.check(only)
    return only
