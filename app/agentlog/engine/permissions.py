"""What a run's origin may do now. A run pins its definitions, but never its permissions."""

from collections.abc import Sequence

from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.setup import Setup
from agentlog.engine.monthly_limits import MonthlyLimits
from agentlog.errors import Code, Refused
from agentlog.hubs.access import HubAccess
from agentlog.log.origin import Origin
from agentlog.log.quotas import Quota


class Permissions:
    def __init__(self, catalog: Catalog, hubs: HubAccess, monthly_limits: MonthlyLimits) -> None:
        self._catalog, self._hubs, self.monthly_limits = catalog, hubs, monthly_limits

    def denial(self, origin: Origin, callees: Sequence[str], agent: AnyAgent | None = None) -> str | None:
        """Why a call to these agents or this team may not go on, with a step by `agent`, if it may not."""
        catalog = self._catalog
        if app_id := origin.charged_app:
            app = catalog.apps[app_id]
            if barred := catalog.barred(app):
                return barred.description
            if not all(map(catalog.offers(app).__contains__, callees)):
                return "The agent is no longer offered to the application."
        elif origin.kind == "operator" and agent:
            if not catalog.agents.get(agent.id, agent).enabled:
                return f"Agent {agent.name!r} is disabled."
            if callees and (team := catalog.teams.get(callees[0])) and not team.enabled:
                return f"Team {team.name!r} is disabled."
        return None

    async def require(self, origin: Origin, setup: Setup) -> None:
        """Raises `Refused` unless a caller may start such a run, or resume one."""
        callees = [setup.display.id] if setup.display else [agent.id for agent in setup.agents]
        if self.denial(origin, callees):
            raise Refused(Code.AGENT_NOT_AVAILABLE)
        if await self.monthly_limits.used_up(origin):
            raise Refused(Code.QUOTA_EXCEEDED)
        if setup.hubs and origin.charged_app:
            app = self._catalog.apps[origin.charged_app]
            for offer in [self._catalog.offers(app)[callee] for callee in callees]:
                await self._hubs.require(app, offer)

    def quota(self, origin: Origin, *, new: bool) -> Quota | None:
        """Only apps have one. A run that is not new was charged for its day when it was accepted."""
        if not (app_id := origin.charged_app):
            return None
        allowed = self._catalog.apps[app_id].limits
        return Quota(app_id, allowed.concurrent_runs, allowed.runs_per_day if new else None, new)
