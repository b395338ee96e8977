"""The options by which commands pick runs."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from agentlog.errors import UserError
from agentlog.log.event import DAY, HOUR, SECOND, now
from agentlog.log.events.catalog import CATALOG
from agentlog.log.runs import RunFilter
from agentlog.log.store import Store

F = TypeVar("F", bound=Callable[..., Any])

STATUSES = ("running", "paused", "completed", "failed", "cancelled")
_UNITS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY}


def _moment(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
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
    for option in reversed(
        [
            click.option("--app", "owner", metavar="ID", help="Only this app's runs."),
            click.option("--company", metavar="ID", help="Only this company's."),
            click.option("--agent", metavar="NAME", help="Only calls to this agent or team, by name or id."),
            click.option("--conversation", metavar="ID", help="Only the turns of this conversation."),
            click.option("--status", "statuses", multiple=True, type=click.Choice(STATUSES), help="Repeatable."),
            click.option("--since", metavar="TIME", callback=_moment, help="A time in UTC, or an age such as 12h."),
            click.option("--until", metavar="TIME", callback=_moment, help="Likewise."),
        ]
    ):
        command = option(command)
    return command


async def run_filter(store: Store, agent: str | None, statuses: tuple[str, ...], **others: Any) -> RunFilter:
    return RunFilter(agent=agent and await _agent_id(store, agent), statuses=tuple(set(statuses)), **others)


async def _agent_id(store: Store, name: str) -> str:
    found = None
    async for event in store.events(CATALOG):
        entry = event.envelope
        if entry.get("kind") in ("agents", "teams") and name in (entry["id"], event.payload["fields"].get("name")):
            found = str(entry["id"])
    if found is None:
        raise UserError(f"there is no agent or team {name!r}")
    return found
