"""`agentlog versions`."""

from dataclasses import asdict

import click
from rich.console import RenderableType
from rich.table import Table

from agentlog.audit.versions import Version, compared, numbered, versions_of
from agentlog.catalog.faults import kind_of
from agentlog.catalog.problems import suggestion
from agentlog.catalog.state import CatalogState
from agentlog.cli.display import diff_lines, plain, show, table
from agentlog.cli.options import json_option, server_options, with_location
from agentlog.cli.output import print_json
from agentlog.differences import outline
from agentlog.errors import UserError
from agentlog.log.event import to_the_second
from agentlog.log.location import Location
from agentlog.runtime.operations import running_server
from agentlog.runtime.queries import open_queries


@click.command()
@click.argument("name")
@click.argument("a", type=int, required=False)
@click.argument("b", type=int, required=False)
@click.option("--skill", is_flag=True, help="NAME is a skill's id, though an agent or a team has that name too.")
@click.option("--restore", is_flag=True, help="Make version A the newest again. It asks a running server.")
@server_options
@json_option
@with_location
async def versions(
    location: Location,
    name: str,
    a: int | None,
    b: int | None,
    skill: bool,
    restore: bool,
    token: str | None,
    url: str | None,
    as_json: bool,
) -> int:
    """List the versions of an agent, a team or a skill. With A, show that one, and with B too, compare them."""
    if restore and (a is None or b is not None):
        raise click.UsageError("Give the one version to restore.")
    async with open_queries(location) as queries:
        kind, entry_id = _find(await queries.catalog(), name, skill)
        found = await versions_of(queries.store, kind, entry_id)

    def report(data: object, text: RenderableType) -> None:
        if as_json:
            print_json(data)
        else:
            show(text)

    if a is None:
        report({"versions": list(map(asdict, found))}, _table(found))
        return 0
    first = numbered(found, a)
    if b is not None:
        lines = compared(first, numbered(found, b))
        report({"diff": lines}, diff_lines(lines, "") if lines else plain("They are the same."))
        return int(bool(lines))
    if not restore:
        report(asdict(first), plain("\n".join(outline(first.definition))))
        return 0
    from agentlog.runtime.remote import RemoteOperations

    async with RemoteOperations(running_server(location, url, token)) as server:
        entry = await server.restore_version(kind, entry_id, a)
    report(entry, plain(f"Restored version {a} of {name}."))
    return 0


def _table(found: list[Version]) -> Table:
    rows = table()
    for column in ("VERSION", "MADE (UTC)", "BY", "CHANGED"):
        rows.add_column(column)
    for each in found:
        cells = each.version, to_the_second(each.at), each.actor, ", ".join(each.changed)
        rows.add_row(*map(plain, cells))
    return rows


def _find(catalog: CatalogState, name: str, is_skill: bool) -> tuple[str, str]:
    """Its kind and its id."""
    if not is_skill and (callee := catalog.named.get(name) or catalog.agents.get(name) or catalog.teams.get(name)):
        return kind_of(callee), callee.id
    if name in catalog.skills:
        return "skills", name
    raise UserError(f"there is no agent, team or skill {name!r}{suggestion(name, [*catalog.named, *catalog.skills])}")
