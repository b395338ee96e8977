"""`agentlog hubs`: the tools that the hubs of a config file list."""

import asyncio
import json
import logging
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from agentlog.catalog.config import Config, load_config
from agentlog.catalog.entries import Hub
from agentlog.catalog.pins import Shape, hinted_risk
from agentlog.cli.options import json_option, required_config_option, with_location
from agentlog.cli.output import print_json, printable
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.location import Location

DESCRIPTION_CHARS = 70


@click.command()
@required_config_option
@json_option
@with_location
async def hubs(location: Location, config_file: Path, as_json: bool) -> int:
    """Connect to each hub of a config file, and list its tools as a skill names them. The log is not touched."""
    config = load_config(config_file)
    if not any(hub.enabled for hub in config.hubs):
        raise UserError(f"{config_file}: has no enabled hub under `hubs` or `mcpServers`")
    logging.getLogger("agentlog.hubs").setLevel(logging.ERROR)  # a program that fails has its last words quoted
    reports = await _ask_all(config)
    if as_json:
        print_json({"hubs": reports})
    else:
        for report in reports:
            _show(report)
    return int(any(report["problems"] for report in reports))


async def _ask_all(config: Config) -> list[Json]:
    """Through a scratch catalog, so that each hub is reached exactly as a server would reach it."""
    from agentlog.hubs.pins import tool_problem
    from agentlog.outbound.calls import CallFailed, NotAuthorized
    from agentlog.runtime.runtime import open_runtime

    async def ask(hub: Hub) -> Json:
        listing: dict[str, Shape] = {}
        try:
            listing = await runtime.hubs.list_tools(hub.id)
        except NotAuthorized:
            oauth = "lists its tools only to an app that has authorized it: see its page in the console"
            problems = [f"hub {hub.id!r} {oauth if hub.auth == 'oauth' else 'refuses its token or headers'}"]
        except CallFailed as error:
            wants = "; give it `headers`, or `auth: bearer` or `oauth`" if "HTTP 401" in str(error) else ""
            problems = [f"{error}{wants}"]
        else:
            used = [(skill.id, tool.name) for skill in config.skills for tool in skill.tools if tool.hub == hub.id]
            found = ((skill_id, tool_problem(hub.id, name, listing)) for skill_id, name in used)
            problems = [f"skill {skill_id!r}: {problem}" for skill_id, problem in found if problem]
        tools = [{"name": name, "risk": hinted_risk(shape), **shape} for name, shape in listing.items()]
        return {"id": hub.id, "tools": tools, "problems": problems}

    with TemporaryDirectory(prefix="agentlog-hubs-") as folder:
        scratch = Config(server=config.server, hubs=config.hubs)
        async with open_runtime(Location(Path(folder)), "run", scratch) as runtime:
            return await asyncio.gather(*(ask(hub) for hub in config.hubs if hub.enabled))


def _show(report: Json) -> None:
    """The output is YAML, and the problems go to standard error."""
    if report["tools"] or not report["problems"]:
        click.echo(f"# {report['id']}: {len(report['tools'])} tools. Each risk is the hub's own hint: check it.")
    for tool in report["tools"]:
        hints = [name.removesuffix("Hint") for name, is_set in tool["annotations"].items() if is_set]
        about = " ".join(tool["description"].split())
        about = about if len(about) <= DESCRIPTION_CHARS else f"{about[:DESCRIPTION_CHARS]}…"
        line = f"- {{hub: {_scalar(report['id'])}, name: {_scalar(tool['name'])}, risk: {tool['risk']}}}"
        click.echo(printable(f"{line}  # [{', '.join(hints) or 'no hints'}] {about}".rstrip()))
    for problem in report["problems"]:
        click.echo(printable(problem), err=True)


def _scalar(text: str) -> str:
    is_plain = re.fullmatch(r"\w[\w./-]*", text, re.ASCII) and text.lower() != "null"
    return text if is_plain else json.dumps(text)
