"""Applying the config file again while the server runs. Runs under way keep the definitions that they pinned."""

import asyncio
import logging
from pathlib import Path

from agentlog.catalog.apply import apply_config, apply_retention
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.config import Config, load_config
from agentlog.catalog.differences import Differences, find_differences
from agentlog.catalog.draft import Draft
from agentlog.catalog.functions import changed_sources
from agentlog.catalog.problems import Invalid
from agentlog.catalog.reach import unreachable
from agentlog.errors import Unavailable, UserError
from agentlog.log.events.catalog import CONFIG_ACTOR
from agentlog.log.keys import Keys
from agentlog.log.store import Store
from agentlog.runtime.runtime import Runtime

logger = logging.getLogger(__name__)

# The keys of `server` that are read each time they are used. Any other is built into something at the start.
RELOADED = {"allowed_origins", "retention_days", "sse_retry_seconds", "heartbeat_seconds", "drain_seconds"}
RELOADED |= {"approvals_url", "checkpoints_url", "notice_secret_env"}


async def reload_config(runtime: Runtime, file: Path | None) -> None:
    """All of the file is applied, or none of it. The outcome is logged, at a level that shows by default."""
    if file is None:
        logger.warning("there is nothing to reload: the server was started without --config")
        return
    try:
        config = await asyncio.to_thread(load_config, file)
        found = await runtime.catalog.change(CONFIG_ACTOR, lambda draft: _apply(draft, config))
    except (UserError, Invalid) as error:
        logger.error("%s was not reloaded, and nothing has changed:\n%s", file, error)
        return
    except Unavailable:
        logger.error("%s may not have been reloaded, because the store failed: send SIGHUP again", file)
        return
    old = runtime.config.server
    server = old.model_copy(update={key: getattr(config.server, key) for key in RELOADED})
    runtime.config = config.model_copy(update={"server": server})
    runtime.teams.take_order_from(config)
    restart = [
        f"server.{key} needs a restart to change" for key, value in config.server if value != getattr(server, key)
    ]
    restart += [f"{source} has changed, and needs a restart to be imported again" for source in changed_sources()]
    overridden = [f"overridden over HTTP: {line}" for line in found.override_lines()]
    for warning in (*restart, *overridden, *config.warnings(), *unreachable(runtime.catalog)):
        logger.warning("%s", warning)
    logger.warning("reloaded %s: %s", file, ", ".join(each.place for each in found.changes) or "no entry has changed")


async def preview_reload(store: Store, keys: Keys, config: Config) -> Differences:
    """What a reload or a start would do, without doing it. Raises `Invalid` if it would be refused."""
    catalog = Catalog(store, keys, config.coordinator)
    await catalog.catch_up()
    draft = catalog.draft(CONFIG_ACTOR)
    found = _apply(draft, config)
    draft.check()
    return found


def _apply(draft: Draft, config: Config) -> Differences:
    draft.defaults = config.coordinator
    apply_config(draft, config)
    apply_retention(draft, config.server.retention_days)
    return find_differences(draft, config)
