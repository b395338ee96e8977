"""What the doors need to know about the hubs behind an agent."""

from collections.abc import Sequence

from app.catalog.catalog import Catalog
from app.catalog.entries import App
from app.catalog.state import Offer
from app.errors import Code, Refused
from app.log.events import Json


class HubAccess:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def requirements(self, app: App, hub_ids: Sequence[str]) -> list[Json]:
        """The `authorizationRequirements` of these hubs for this app, as of now."""
        hubs = (self._catalog.hubs[hub_id] for hub_id in hub_ids)
        return [{"mcpHubId": hub.id, "mcpHubName": hub.name or hub.id} for hub in hubs]

    async def require(self, app: App, offer: Offer) -> None:
        """Raises `Refused` unless the offer's tools can be used now."""
        if offer.drifted:
            raise Refused(Code.SKILL_DRIFTED)
