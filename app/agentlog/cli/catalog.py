"""`agentlog check` and `agents`: what a config file or the catalog defines."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from agentlog.catalog.config import Config, load_config
from agentlog.catalog.differences import Differences
from agentlog.catalog.entries import KINDS
from agentlog.catalog.problems import Invalid
from agentlog.catalog.reach import state_of, unreachable
from agentlog.cli.options import config_option, json_option, required_config_option, with_location
from agentlog.cli.output import print_json, printable
from agentlog.engine.team.roster import agent_json, health_by_name
from agentlog.errors import UserError
from agentlog.log.keys import Keys
from agentlog.log.location import Location
from agentlog.log.teams import Health
from agentlog.runtime.queries import open_queries


@click.command()
@config_option
@click.option("--demo", is_flag=True, help="List the demo's agents.")
@json_option
@with_location
async def agents(location: Location, config_file: Path | None, demo: bool, as_json: bool) -> None:
    """List the enabled agents and teams: those of a config file or, without one, those on the log."""
    from agentlog.catalog.demo import demo_config

    health: dict[str, Health] = {}
    if config_file or demo:
        config = load_config(config_file) if config_file else demo_config(Keys(bytes(32)))  # any key will do
        members, teams = [agent for agent in config.agents if agent.enabled], config.teams
    else:
        async with open_queries(location) as queries:
            catalog = await queries.catalog()
            members, teams = [agent for agent in catalog.agents.values() if agent.enabled], list(catalog.teams.values())
            health = await health_by_name(queries.store, members)
    listed = [agent_json(agent, health.get(agent.name, Health())) | {"kind": agent.kind} for agent in members]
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


@click.command()
@required_config_option
@click.option("--diff", is_flag=True, help="Also show what it would change in the catalog, and what is overridden.")
@json_option
@with_location
async def check(location: Location, config_file: Path, diff: bool, as_json: bool) -> int:
    """Validate a config file."""
    try:
        config = load_config(config_file)
        found = await _differences(location, config_file, config) if diff else None
    except UserError as error:
        if not as_json:
            raise
        print_json({"ok": False, "errors": str(error).splitlines()})
        return 2
    names = {kind: [entry.name or entry.id for entry in getattr(config, kind)] for kind in KINDS}
    warnings = [*config.warnings(), *unreachable(state_of(config))]
    if as_json:
        compared = {name: [each._asdict() for each in listed] for name, listed in vars(found).items()} if found else {}
        print_json({"ok": True, **names, "warnings": warnings, **compared})
        return 0
    click.echo(f"{config_file} is valid.")
    for kind, listed in names.items():
        if listed:
            click.echo(printable(f"  {kind}: {', '.join(listed)}"))
    if found:
        _print_lines("It would change:", found.change_lines())
        _print_lines("Overridden in the console or the admin API:", found.override_lines())
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    return 0


async def _differences(location: Location, file: Path, config: Config) -> Differences:
    from agentlog.runtime.reloading import preview_reload

    async with open_queries(location) as queries:
        try:
            return await preview_reload(queries.store, await queries.keys(), config)
        except Invalid as error:
            raise UserError(f"{file}: cannot be applied to this catalog: {error}") from None


def _print_lines(title: str, lines: Iterable[str]) -> None:
    click.echo(f"\n{title}")
    for line in list(lines) or ["nothing"]:
        click.echo(printable(f"  {line}"))
