"""The engine's parts, put together. It starts no job and opens no store: the runtime does both."""

import asyncio
from time import monotonic

from agentlog import limits
from agentlog.background import Background
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.config import Config
from agentlog.engine.admission import Admissions
from agentlog.engine.agents import AgentSteps
from agentlog.engine.approvals import Approvals
from agentlog.engine.cancellations import Cancellations
from agentlog.engine.capacity import Capacity
from agentlog.engine.decisions import Decisions
from agentlog.engine.driver import Driver
from agentlog.engine.monthly_limits import MonthlyLimits
from agentlog.engine.permissions import Permissions
from agentlog.engine.recovery import Recovery
from agentlog.engine.waits import Waits
from agentlog.hubs.access import HubAccess
from agentlog.log.events.audit import ERASURES
from agentlog.log.keys import Keys
from agentlog.log.store import Store
from agentlog.outbound.agents import AgentClient
from agentlog.outbound.http import Http


class Engine:
    def __init__(self, store: Store, keys: Keys, config: Config) -> None:
        self.store, self.keys = store, keys
        self.public_url = config.server.public_url or ""  # otherwise the server sets it, once it has a port
        self.background = Background()
        self.catalog = Catalog(store, keys, config.coordinator)
        self.http = Http(config.server.allowed_private_hosts)
        self.hubs = HubAccess(self.catalog, self.http, lambda: self.public_url)
        approvals = Approvals(self.catalog, config.server.approval_seconds)
        client = AgentClient(self.http, self.catalog, config.server.notice_secret_env)
        self.agent_steps = AgentSteps(client, self.hubs.dispatcher, approvals)
        permissions = Permissions(self.catalog, self.hubs, MonthlyLimits(store, self.catalog))
        self.capacity = Capacity(store, int(config.server.text_memory_mb * limits.MIB))
        self.driver = Driver(store, permissions, self.agent_steps, self.capacity)
        self.admissions = Admissions(store, keys, self.catalog, permissions, self.driver)
        self.decisions = Decisions(store, self.driver)
        self.waits = Waits(store, self.driver, self.admissions, self.decisions)
        self.cancellations = Cancellations(store, self.driver)
        self.recovery = Recovery(store, self.driver, self.cancellations)
        self.submit, self.cancel = self.admissions.submit, self.cancellations.cancel

    async def drain(self, seconds: float) -> None:
        """Accept no more runs, and give those under way some time to end. Its second half begins no write."""
        self.capacity.last_write_at = monotonic() + seconds / 2
        self.admissions.open = self.recovery.adopting = False
        if self.driver.tasks:
            await asyncio.wait(self.driver.tasks.values(), timeout=seconds)

    async def close(self) -> None:
        """Runs that are still going are left to recovery, as after a crash."""
        self.admissions.open = False
        await self.background.close()
        tasks, journals = list(self.driver.tasks.values()), list(self.driver.journals.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.capacity.pacer.close()
        await self.store.flush()
        await self.recovery.hand_over([journal.record for journal in journals])
        await self.hubs.client.close()
        await self.http.close()

    async def forget_erased(self) -> None:
        """Empty the reply cache after every erasure, on whichever node it was made."""
        last = await self.store.last(ERASURES)
        self.agent_steps.cache.clear()  # if this job was restarted, it may have missed one
        async for _ in self.store.follow(ERASURES, last.seq if last else 0):
            self.agent_steps.cache.clear()
