"""What a run's origin may do now. A run pins its definitions, but never its permissions."""

from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.setup import Setup
from agentlog.engine.allowances import Allowances
from agentlog.errors import Code, Refused
from agentlog.hubs.access import HubAccess
from agentlog.log.origin import Origin
from agentlog.log.quotas import Quota


class Permissions:
    def __init__(self, catalog: Catalog, hubs: HubAccess, allowances: Allowances) -> None:
        self._catalog, self._hubs, self.allowances = catalog, hubs, allowances

    def denial(self, origin: Origin, callee: str | None, agent: AnyAgent | None = None) -> str | None:
        """Why a call to the agent or team `callee` may not go on, with a step by `agent`, if it may not."""
        catalog = self._catalog
        if origin.kind == "partner":
            app = catalog.apps[origin.owner]
            if barred := catalog.barred(app):
                return barred.description
            if callee not in catalog.offers(app):
                return "The agent is no longer offered to the application."
        elif origin.kind == "operator" and agent:
            if not catalog.agents.get(agent.id, agent).enabled:
                return f"Agent {agent.name!r} is disabled."
            if (team := catalog.teams.get(callee or "")) and not team.enabled:
                return f"Team {team.name!r} is disabled."
        return None

    async def require(self, origin: Origin, setup: Setup) -> None:
        """Raises `Refused` unless a caller may start such a run, or resume one."""
        callee = setup.display.id if setup.display else ""
        if self.denial(origin, callee):
            raise Refused(Code.AGENT_NOT_AVAILABLE)
        if await self.allowances.used_up(origin):
            raise Refused(Code.QUOTA_EXCEEDED)
        if origin.kind == "partner" and setup.hubs:
            app = self._catalog.apps[origin.owner]
            await self._hubs.require(app, self._catalog.offers(app)[callee])

    def quota(self, origin: Origin, *, new: bool) -> Quota | None:
        """Only partners have one. A run that is not new was charged for its day when it was accepted."""
        if origin.kind != "partner":
            return None
        allowed = self._catalog.apps[origin.owner].limits
        return Quota(origin.owner, allowed.concurrent_runs, allowed.runs_per_day if new else None, new)
