"""What `--config` and `--demo` do to the catalog.

A server applies them. A one-off command does so only in a folder that commands alone have configured. In any other it
keeps its definitions to itself, because applying a file also disables whatever that file lacks.
"""

import logging
from functools import partial
from pathlib import Path
from typing import Literal

from agentlog.catalog import demo as demo_catalog
from agentlog.catalog.agents import AGENT, PythonAgent
from agentlog.catalog.apply import apply_config, apply_retention
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.config import Config
from agentlog.catalog.entries import SkillVersion
from agentlog.catalog.fields import derived_id
from agentlog.catalog.problems import Invalid
from agentlog.catalog.sealing import Sealer, written
from agentlog.catalog.state import CatalogState
from agentlog.engine.engine import Engine
from agentlog.errors import UserError
from agentlog.log.events.catalog import CONFIG_ACTOR, FORK_ACTOR
from agentlog.log.location import Location
from agentlog.log.runs import unfinished_runs

logger = logging.getLogger(__name__)

Purpose = Literal["serve", "run", "fork", "maintain", "sign"]  # the last two take no definitions

# A command that finds the catalog empty leaves this file, and any server removes it. So a catalog that was copied,
# restored or made by an earlier version counts as a server's.
UNSERVED_FILE = "unserved"


async def configure(
    engine: Engine, location: Location, purpose: Purpose, config: Config | None, demo: bool
) -> CatalogState:
    """Returns the definitions from which this process starts team runs: the catalog, or a command's own."""
    catalog, marker = engine.catalog, location.data_dir / UNSERVED_FILE
    await catalog.catch_up()
    demo_config = demo_catalog.demo_config(engine.keys) if demo else None
    if purpose == "serve":
        if not config and (function := _some_function(catalog)) and await unfinished_runs(engine.store):
            raise UserError(
                f"there are unfinished runs, and any that needs the function {function} would fail: "
                "give the --config that names it"
            )
        marker.unlink(missing_ok=True)
        await _apply(catalog, config, demo_config)
        if config:
            await _set_retention(catalog, config.server.retention_days)
    elif purpose == "run" and _claim(catalog, location, marker):
        await _apply(catalog, config, demo_config)
    elif purpose == "run" and (given := config or demo_config):
        if not _is_applied(engine, CONFIG_ACTOR if config else demo_catalog.ACTOR, given):
            return await _private_definitions(engine, given)
    elif purpose == "fork" and config and set(catalog.applied) <= {FORK_ACTOR} and _claim(catalog, location, marker):
        await catalog.change(FORK_ACTOR, partial(apply_config, config=config))  # hubs are found only in the catalog
    return catalog


def _some_function(catalog: Catalog) -> str | None:
    """One of the users' functions that the catalog needs, which only a config file can load."""
    agents = (agent.function for agent in catalog.agents.values() if isinstance(agent, PythonAgent) and agent.enabled)
    skills = filter(None, map(catalog.in_force, catalog.skills))
    tools = (tool.function for skill in skills for tool in skill.tools if tool.function)
    return next(agents, None) or next(tools, None)


async def _apply(catalog: Catalog, config: Config | None, demo_config: Config | None) -> None:
    """Without a file, the catalog keeps what the last one said. Without the demo, the demo is withdrawn."""
    if demo_config:
        await catalog.change(demo_catalog.ACTOR, partial(apply_config, config=demo_config))
    else:
        await catalog.change(demo_catalog.ACTOR, demo_catalog.withdraw_demo)
    if config:
        await catalog.change(CONFIG_ACTOR, partial(apply_config, config=config))


async def _set_retention(catalog: Catalog, days: float | None) -> None:
    if catalog.retention_days and not days:
        logger.warning("retention is turned off, since the config file no longer has server.retention_days")
    await catalog.change(CONFIG_ACTOR, partial(apply_retention, days=days))


def _claim(catalog: Catalog, location: Location, marker: Path) -> bool:
    """Whether a command may change the catalog."""
    if location.database_url:  # a server on another machine could not remove the marker
        return not catalog.seq
    if not catalog.seq:
        marker.touch(mode=0o600)
    return marker.exists()


def _is_applied(engine: Engine, actor: str, config: Config) -> bool:
    """Whether this is the very file that the catalog was last given."""
    draft = engine.catalog.draft(actor)
    try:
        apply_config(draft, config)
    except Invalid:
        return False
    return not draft.events


async def _private_definitions(engine: Engine, config: Config) -> CatalogState:
    """The file's agents, teams and skills, in memory. Their keys go to the vault, so that a run can be recovered."""
    state, sealer = CatalogState(config.coordinator), Sealer(engine.keys, engine.catalog.vault)
    for agent in config.agents:
        # With an id of its own, it shares no key, health count or permission with the served agent of that name.
        own = AGENT.validate_python(written(agent) | {"id": derived_id(f"command/{agent.name}")})
        fields = sealer.seal(written(own), own.id, from_file=True)
        await sealer.store(fields)
        state.agents[own.id] = AGENT.validate_python(fields)
    for team in config.teams:
        own_team = team.model_copy(update={"id": derived_id(f"command/{team.name}")})
        state.teams[own_team.id] = own_team
    for skill in config.skills:
        state.skills[skill.id] = skill
        state.published[skill.id] = SkillVersion(
            id=skill.id, version=1, instructions=skill.instructions, tools=skill.tools
        )
    return state
