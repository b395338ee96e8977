"""What the doors need to know about the hubs behind an agent, and the upkeep of pins and grants."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from agentlog import limits
from agentlog.background import Background
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import App, Hub, SkillVersion
from agentlog.catalog.pins import Drift, HubView, Shape
from agentlog.catalog.state import Offer
from agentlog.errors import Code, Refused
from agentlog.hubs.authorization import Authorization
from agentlog.hubs.client import HubClient
from agentlog.hubs.dispatch import Dispatcher
from agentlog.hubs.grants import HubGrants
from agentlog.hubs.notices import Notices
from agentlog.hubs.pins import Pinner
from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.log.keys import Keys
from agentlog.log.store import Store
from agentlog.outbound.calls import CallFailed, NotAuthorized
from agentlog.outbound.http import Http

logger = logging.getLogger(__name__)

AUTH_TYPES = {"none": "NONE", "bearer": "BEARER", "oauth": "OAUTH2"}
UPKEEP_SECONDS = 5  # and whenever the catalog changes


class HubAccess:
    def __init__(
        self,
        store: Store,
        keys: Keys,
        catalog: Catalog,
        http: Http,
        background: Background,
        public_url: Callable[[], str],
    ) -> None:
        self._catalog, self._background = catalog, background
        self.client, self.grants = HubClient(http), HubGrants(catalog)
        self.authorization = Authorization(store, keys, catalog, http, self.grants, public_url)
        self._pinner, self._notices = (
            Pinner(catalog, self.grants, self.client),
            Notices(catalog, keys, http, background),
        )
        self.dispatcher = Dispatcher(catalog, self.grants, self._pinner, self.client)
        self.revoke, self.redirect_uri = self.grants.revoke, self.authorization.redirect_uri
        self.default_callback_secret = self._notices.default_secret
        self._tried: dict[tuple[str, int, HubView], float] = {}  # pins that are still wanted, and when each was tried
        self._changed = asyncio.Event()
        catalog.listeners.append(self._changed.set)

    # For partners

    def requirements(self, app: App, hub_ids: Sequence[str]) -> list[Json]:
        """The `authorizationRequirements` of these hubs for this app, as of now."""
        return [self._requirement(app, self._catalog.hubs[hub_id]) for hub_id in hub_ids]

    async def require(self, app: App, offer: Offer) -> None:
        """Raises `Refused` unless the offer's tools can be used now."""
        if offer.drifted:
            raise Refused(Code.SKILL_DRIFTED)
        if not self._authorized(app, offer):
            await self._catalog.catch_up()  # another node may have taken the callback a moment ago
            if not self._authorized(app, offer):
                raise Refused(Code.MCP_AUTHORIZATION_REQUIRED)

    def _authorized(self, app: App, offer: Offer) -> bool:
        return all(self.grants.status(app.id, self._catalog.hubs[hub_id]) == "ACTIVE" for hub_id in offer.setup.hubs)

    def _requirement(self, app: App, hub: Hub) -> Json:
        status, grant = self.grants.status(app.id, hub), self._catalog.grants.get(app.id, hub.id)
        requirement = {
            "mcpHubId": hub.id,
            "mcpHubName": hub.name or hub.id,
            "authType": AUTH_TYPES[hub.auth],
            "status": status,
            "expiresAt": None if grant.moved or grant.expires_at is None else iso(grant.expires_at),
            "authorized": status == "ACTIVE",
        }
        if hub.auth == "oauth" and status != "ACTIVE":
            requirement["authorizationUrl"] = self.authorization.start_url(app.id, hub.id)
        return requirement

    # For admins

    def grants_of(self, app: App) -> list[Json]:
        """The requirement of each OAuth hub that the app's agents use, or at which it has a grant."""
        catalog = self._catalog
        used = {hub_id for offer in catalog.offers(app).values() for hub_id in offer.setup.hubs}
        hubs = (hub for hub in catalog.hubs.values() if hub.auth == "oauth")
        return [self._requirement(app, h) for h in hubs if h.id in used or self.grants.status(app.id, h) != "MISSING"]

    async def list_tools(self, hub_id: str, app_id: str | None = None) -> dict[str, Shape]:
        """What a hub lists now, to this app or to any that has a grant. Raises `CallFailed` or `NotAuthorized`."""
        catalog = self._catalog
        if app_id is None and catalog.hubs[hub_id].auth == "oauth":
            apps = (app for app in catalog.apps.values() if not catalog.barred(app))
            app_id = next((app.id for app in apps if catalog.grants.get(app.id, hub_id).status == "ACTIVE"), None)
            if app_id is None:
                raise NotAuthorized(hub_id)
        async with self.grants.linked(app_id or "", hub_id) as link:
            return await self._pinner.survey(link)

    def drift(self, skill_id: str) -> list[Drift]:
        return [drift for found in self._catalog.pins.drift.get(skill_id, {}).values() for drift in found]

    async def pin(self, skill_id: str) -> list[str]:
        """Take the pins that can be taken now. Returns why any was not."""
        if not (skill := self._catalog.in_force(skill_id)):
            return []
        problems = await asyncio.gather(*(self._pin(skill, view) for view in self._pinner.unpinned(skill)))
        return list(filter(None, problems))

    # Upkeep

    async def keep_up(self) -> None:
        """One round of it. It waits for its cause first, unless there has been one already."""
        with suppress(TimeoutError):
            async with asyncio.timeout(UPKEEP_SECONDS):
                await self._changed.wait()
        self._changed.clear()
        self._start_pinning()
        await self.client.close_idle()
        await self.grants.catch_up()
        await self._notices.send_due()

    def _start_pinning(self) -> None:
        tried, self._tried = self._tried, {}
        for skill in filter(None, map(self._catalog.in_force, self._catalog.published)):
            for view in self._pinner.unpinned(skill):
                key = skill.id, skill.version, view
                if key not in tried or monotonic() - tried[key] > limits.LISTING_SECONDS:
                    self._background.spawn(self._pin_aside(skill, view, warn=key not in tried))
                    tried[key] = monotonic()
                self._tried[key] = tried[key]

    async def _pin_aside(self, skill: SkillVersion, view: HubView, *, warn: bool) -> None:
        if (problem := await self._pin(skill, view)) and warn:
            logger.warning("skill %s is not pinned yet: %s", skill.id, problem)

    async def _pin(self, skill: SkillVersion, view: HubView) -> str | None:
        try:
            await self._pinner.pin(skill, *view)
        except (CallFailed, NotAuthorized) as error:
            return str(error)
        return None
