"""The options by which commands pick runs."""

import re
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

import click

from agentlog.errors import UserError
from agentlog.log.event import DAY, HOUR, SECOND, now
from agentlog.log.keys import load_keys
from agentlog.log.location import Location
from agentlog.log.runs import STATUSES
from agentlog.log.search import Callee, RunFilter, RunPage, find_runs
from agentlog.log.store import Store

F = TypeVar("F", bound=Callable[..., Any])

_UNITS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY}


def _parse_time(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d{1,6})([smhd])", text):
        return now() - int(ago[1]) * _UNITS[ago[2]]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("give a time such as 2027-01-31T09:00, or an age such as 30m, 12h or 7d") from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * SECOND)


def filter_options(command: F) -> F:
    """Each option is passed to the command under the name of its field in `RunFilter`."""
    for option in reversed(
        [
            click.option("--app", "owner", metavar="ID", help="Only this app's runs."),
            click.option("--company", metavar="ID", help="Only this company's."),
            click.option("--agent", metavar="NAME", help="Only calls to this agent or team, by name or id."),
            click.option("--conversation", metavar="ID", help="Only the turns of this conversation."),
            click.option("--status", "statuses", multiple=True, type=click.Choice(STATUSES), help="Repeatable."),
            click.option("--since", metavar="TIME", callback=_parse_time, help="A time in UTC, or an age such as 12h."),
            click.option("--until", metavar="TIME", callback=_parse_time, help="Likewise."),
        ]
    ):
        command = option(command)
    return command


async def run_finder(location: Location, store: Store, only: RunFilter) -> Callable[..., Awaitable[RunPage]]:
    """`find_runs`, left to take `limit` and `before`. The master key and the catalog are loaded only if needed."""
    keys = await load_keys(store, location.data_dir) if only.needs_keys else None
    callees = await _callees(store, only.agent) if only.agent else None
    return partial(find_runs, store, only, keys=keys, callees=callees)


async def _callees(store: Store, wanted: str) -> Mapping[str, Callee]:
    """The agents and teams by name. Raises `UserError` if none has the wanted name or id."""
    from agentlog.catalog.catalog import read_catalog

    catalog = await read_catalog(store)
    if not (wanted in catalog.named or wanted in catalog.agents or wanted in catalog.teams):
        raise UserError(f"there is no agent or team {wanted!r}")
    return catalog.named
