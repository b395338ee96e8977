"""Tickets: the right to authorize one app at one hub. They are signed and not stored, so a listing writes nothing."""

from hmac import compare_digest

from agentlog import limits
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import App, Hub
from agentlog.log.event import SECOND, now
from agentlog.log.keys import Keys


class Tickets:
    def __init__(self, catalog: Catalog, keys: Keys) -> None:
        self._catalog, self._keys = catalog, keys

    def standing(self, app_id: str, hub_id: str) -> str | None:
        """A digest of all that a ticket depends on. Completing a ticket changes it, so none completes twice."""
        catalog = self._catalog
        app, hub = catalog.apps.get(app_id), catalog.hubs.get(hub_id)
        if not (app and hub and hub.enabled and hub.auth == "oauth") or catalog.barred(app):
            return None
        generation = catalog.grants.get(app_id, hub_id).generation
        return self._keys.digest("standing", f"{app_id} {catalog.epoch(app)} {hub_id} {hub.url} {generation}")

    def issue(self, app_id: str, hub_id: str) -> str:
        return self._signed(app_id, hub_id, str(now() // SECOND + limits.TICKET_SECONDS))

    async def read(self, ticket: str) -> tuple[App, Hub] | None:
        """None for a ticket that is forged, used or expired."""
        await self._catalog.catch_up()
        parts = ticket.split("~")
        if len(parts) != 4 or not ticket.isascii() or not self.standing(parts[0], parts[1]):
            return None
        app_id, hub_id, expires, _ = parts
        if not compare_digest(ticket, self._signed(app_id, hub_id, expires)) or int(expires) * SECOND < now():
            return None
        return self._catalog.apps[app_id], self._catalog.hubs[hub_id]

    def _signed(self, app_id: str, hub_id: str, expires: str) -> str:
        signature = self._keys.digest("ticket", f"{self.standing(app_id, hub_id)} {expires}")
        return f"{app_id}~{hub_id}~{expires}~{signature}"
