"""What `RUN` and `SOURCE` mean on the command line."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentlog.cli.shared import printable
from agentlog.errors import UserError
from agentlog.log.event import Erased
from agentlog.log.location import Location
from agentlog.log.runs import runs_with_prefix
from agentlog.log.store import Store

if TYPE_CHECKING:
    from agentlog.audit.source import Source

_RUN = re.compile("[0-9a-fA-F]{1,32}")


async def resolve_run(store: Store, prefix: str) -> str:
    found = await runs_with_prefix(store, prefix.lower(), 3) if _RUN.fullmatch(prefix) else []
    if not found:
        raise UserError(f"no run's id begins with {prefix!r}; `agentlog runs` lists them")
    if len(found) > 1:
        raise UserError(f"several runs begin with {prefix}, such as {' and '.join(found[:2])}")
    return found[0]


def is_file(source: str) -> bool:
    return not _RUN.fullmatch(source) or Path(source).is_file()


@asynccontextmanager
async def open_source(location: Location, source: str) -> AsyncIterator["Source"]:
    """A run of the log, or an export. An export must verify, and needs no data folder."""
    from agentlog.audit.source import Source

    if not is_file(source):
        async with location.open(write=False) as store:
            stored = await Source.stored(store, await resolve_run(store, source))
        try:
            yield stored
        except Erased:
            raise UserError(f"run {stored.record.id} has been erased") from None
        return

    from agentlog.audit.chain import Tampered
    from agentlog.audit.export_file import MALFORMED, read_export

    try:
        yield Source.exported([[row.event() for row in rows] for rows in read_export(Path(source)).streams])
    except Erased:
        raise UserError(f"the run in {source} has been erased") from None
    except Tampered as fault:
        raise click.ClickException(printable(f"{source} does not verify: {fault}")) from None
    except (*MALFORMED, AssertionError, StopIteration):  # anyone can sign a file with a key of their own
        raise click.ClickException(printable(f"{source} is sealed, but holds no run that agentlog wrote")) from None
