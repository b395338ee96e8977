"""The engine, put together: what every door and command works with."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from agentlog.background import Background
from agentlog.catalog.apply import apply_config
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.config import Config
from agentlog.catalog.demo import ACTOR, demo_config, withdraw_demo
from agentlog.engine.admission import Admissions
from agentlog.engine.agents import AgentSteps
from agentlog.engine.driver import Driver
from agentlog.engine.recovery import Recovery
from agentlog.hubs.access import HubAccess
from agentlog.log.events.audit import ERASURES
from agentlog.log.keys import Keys, load_keys
from agentlog.log.location import Location
from agentlog.log.store import Store
from agentlog.outbound.agents import AgentClient
from agentlog.outbound.http import Http


class Engine:
    def __init__(self, store: Store, keys: Keys, config: Config) -> None:
        self.store, self.keys, self.server = store, keys, config.server
        self.public_url = config.server.public_url or ""  # otherwise the server sets it, once it has a port
        self.agent_order = {agent.id: n for n, agent in enumerate(config.agents)}  # the file's, which a team keeps
        self.resources = AsyncExitStack()  # closed after the last run has stopped, and before the store
        self.background = Background()
        self.catalog = Catalog(store, keys, config.coordinator)
        self.http = Http(config.server.allowed_private_hosts)
        self.hubs = HubAccess(self.catalog, self.http, lambda: self.public_url)
        self.asking = AgentSteps(AgentClient(self.http, self.catalog), self.hubs.dispatcher)
        self.driver = Driver(store, self.catalog, self.asking)
        self.admissions = Admissions(store, keys, self.driver)
        self.recovery = Recovery(store, self.driver)
        self.submit, self.cancel = self.admissions.submit, self.recovery.cancel
        self.resources.push_async_callback(self.http.close)
        self.resources.push_async_callback(self.hubs.client.close)

    async def take_charge(self) -> None:
        """Recover unfinished runs, and keep doing so. A server does this; a command that only writes does not."""
        await self.recovery.at_start()
        self.background.spawn(self.recovery.keep_recovering())
        self.background.spawn(self.recovery.watch_for_orphans())
        self.background.spawn(self.recovery.hear_cancellations())
        self.background.spawn(self._forget_erased())
        self.background.every(3600, self.recovery.expire_pauses)
        self.background.every(0, self.hubs.keep_up)

    async def drain(self, seconds: float) -> None:
        """Accept no more runs, and give those under way some time to end."""
        self.admissions.open = self.recovery.adopting = False
        if self.driver.tasks:
            await asyncio.wait(self.driver.tasks.values(), timeout=seconds)

    async def close(self) -> None:
        """Runs that are still going are left to recovery, exactly as after a crash."""
        self.admissions.open = False
        await self.background.close()
        tasks = list(self.driver.tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.store.flush()
        await self.resources.aclose()

    async def _forget_erased(self) -> None:
        last = await self.store.last(ERASURES)
        async for _ in self.store.follow(ERASURES, last.seq if last else 0):
            self.asking.cache.clear()


@asynccontextmanager
async def open_engine(location: Location, config: Config | None = None, *, demo: bool = False) -> AsyncIterator[Engine]:
    """Open the log for writing, and apply the config file. Without one, the catalog stays as it is."""
    async with location.open(write=True) as store:
        engine = Engine(store, await load_keys(store, location.data_dir), config or Config())
        try:
            catalog = engine.catalog
            await catalog.change(
                ACTOR, partial(apply_config, config=demo_config(engine.keys)) if demo else withdraw_demo
            )
            if config is not None:
                await catalog.change("config", partial(apply_config, config=config))
            engine.background.spawn(catalog.keep_current())
            yield engine
        finally:
            await engine.close()
