"""`limits.cost_per_month`, of an app and of its company."""

from typing import TYPE_CHECKING

from agentlog.log.origin import Origin
from agentlog.log.reports import to_picos
from agentlog.log.spending import MonthToDate
from agentlog.log.store import Store

if TYPE_CHECKING:  # a replay has no catalog
    from agentlog.catalog.catalog import Catalog


class MonthlyLimits:
    def __init__(self, store: Store, catalog: "Catalog") -> None:
        self._catalog, self._month = catalog, MonthToDate(store)

    async def used_up(self, origin: Origin) -> str | None:
        """Which limit has been reached, by the calls that have ended on any node. Without a limit it reads nothing."""
        if not origin.charged_app:
            return None
        app = self._catalog.apps[origin.charged_app]
        for kind, entry in (("app", app), ("company", self._catalog.companies[app.company])):
            limit = entry.limits.cost_per_month
            if limit is not None and await self._month.picos(kind, entry.id) >= to_picos(limit):
                return f"{kind} {entry.id} has reached its cost_per_month of {limit:g}"
        return None
