"""`agentlog agents`."""

from collections.abc import Sequence
from pathlib import Path

import click

from agentlog.catalog.config import load_config
from agentlog.catalog.demo import demo_config
from agentlog.catalog.entries import Coordinator
from agentlog.catalog.state import CatalogState
from agentlog.cli.shared import config_option, json_option, print_json, with_location
from agentlog.engine.team.roster import described, health_by_name
from agentlog.log.events.catalog import CATALOG
from agentlog.log.keys import Keys
from agentlog.log.location import Location
from agentlog.log.teams import Health


@click.command()
@config_option
@click.option("--demo", is_flag=True, help="List the demo's agents.")
@json_option
@with_location
async def agents(location: Location, config_file: Path | None, demo: bool, as_json: bool) -> None:
    """List the enabled agents and teams: those of a config file or, without one, those on the log."""
    health: dict[str, Health] = {}
    if config_file or demo:
        config = load_config(config_file) if config_file else demo_config(Keys(bytes(32)))  # its app goes unused
        members, teams = [agent for agent in config.agents if agent.enabled], config.teams
    else:
        catalog = CatalogState(Coordinator())
        async with location.open(write=False) as store:
            async for event in store.events(CATALOG):
                catalog.fold(event)
            members, teams = [agent for agent in catalog.agents.values() if agent.enabled], list(catalog.teams.values())
            health = await health_by_name(store, members)
    listed = [described(agent, health.get(agent.name, Health())) | {"kind": agent.kind} for agent in members]
    teams = [team for team in teams if team.enabled]
    if as_json:
        print_json({"agents": listed, "teams": [t.model_dump(include={"name", "strategy", "agents"}) for t in teams]})
        return
    rows = [(a["name"], a["kind"], a["model"] or "", a["role"] or "", ", ".join(a["capabilities"])) for a in listed]
    _print_table(("agent", "kind", "model", "role", "capabilities"), rows)
    if teams:
        click.echo()
        _print_table(("team", "strategy", "agents"), [(t.name, t.strategy or "", ", ".join(t.agents)) for t in teams])


def _print_table(columns: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    from rich.table import Column, Table

    from agentlog.cli.display import plain, show

    table = Table(*(Column(name, overflow="fold") for name in columns), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    show(table)
