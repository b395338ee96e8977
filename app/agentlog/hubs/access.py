"""The parts of this package put together: what handlers ask about hubs, and the upkeep of pins and grants."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from agentlog import limits
from agentlog.background import Background
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import App, Hub, SkillTool, SkillVersion
from agentlog.catalog.faults import Diagnosis
from agentlog.catalog.pins import Drift, HubView, Shape
from agentlog.catalog.problems import Problem
from agentlog.catalog.state import Offer
from agentlog.errors import Code, Refused, Unavailable
from agentlog.hubs import load_sdk
from agentlog.hubs.authorization import Authorization
from agentlog.hubs.client import HubClient
from agentlog.hubs.dispatch import Dispatcher
from agentlog.hubs.grants import HubGrants
from agentlog.hubs.pins import Pinner, not_listed
from agentlog.log.event import SECOND, iso, now
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized
from agentlog.outbound.http import Http
from agentlog.redaction import redact

logger = logging.getLogger(__name__)

AUTH_TYPES = {"none": "NONE", "bearer": "BEARER", "oauth": "OAUTH2"}
UPKEEP_SECONDS = 5  # between rounds; a change of the catalog starts one at once


class HubAccess:
    def __init__(self, catalog: Catalog, http: Http, public_url: Callable[[], str]) -> None:
        self._catalog = catalog
        self.client = HubClient(http)
        self.grants = HubGrants(catalog)
        self.authorization = Authorization(catalog, self.grants, http, public_url)
        self._pinner = Pinner(catalog, self.grants, self.client)
        self.dispatcher = Dispatcher(catalog, self.grants, self._pinner, self.client)
        self.revoke = self.grants.revoke
        self.redirect_uri = self.authorization.redirect_uri
        self._pin_attempts: dict[tuple[str, int, HubView], float] = {}  # when each missing pin was last tried
        self._pin_problems: dict[tuple[str, int], dict[HubView, str]] = {}  # why each last failed
        self._retried_at: dict[str, int] = {}  # when each hub's rejected credentials were last tried
        self._catalog_changed = asyncio.Event()
        catalog.listeners.append(self._catalog_changed.set)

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

    def unmet_requirements(self, app: App) -> list[Json]:
        return [each for each in self.requirements(app, sorted(self._used_by(app))) if not each["authorized"]]

    def _used_by(self, app: App) -> set[str]:
        return {hub_id for offer in self._catalog.offers(app).values() for hub_id in offer.setup.hubs}

    def grants_of(self, app: App) -> list[Json]:
        """The requirement of each OAuth hub that the app's agents use, or at which it has a grant."""
        catalog, used = self._catalog, self._used_by(app)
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
            return await self._pinner.list_afresh(link)

    def diagnosis(self) -> Diagnosis:
        """Of the catalog, with what this node has learnt from hubs."""
        return Diagnosis(self._catalog, self._pin_problems)

    def drift(self, skill_id: str) -> list[Drift]:
        return [drift for found in self._catalog.pins.drift.get(skill_id, {}).values() for drift in found]

    async def pin(self, skill_id: str) -> list[str]:
        """Pin the skill's tools at every hub that can be asked now. Returns the reason for each failure."""
        skill = self._catalog.in_force(skill_id)
        if skill is None:
            return []
        problems = await asyncio.gather(*(self._pin(skill, view) for view in self._pinner.unpinned(skill)))
        return list(filter(None, problems))

    async def unlisted(self, tools: Sequence[SkillTool]) -> list[Problem]:
        """A problem for each of a skill's tools that its hub does not list. A hub that cannot be asked gives none."""

        async def listing(hub_id: str) -> dict[str, Shape] | None:
            with suppress(CallFailed, NotAuthorized, TimeoutError):
                async with asyncio.timeout(limits.PUBLISH_CHECK_SECONDS):
                    return await self.list_tools(hub_id)
            return None

        hub_ids = list(self._catalog.hubs.keys() & {tool.hub for tool in tools})
        listings = dict(zip(hub_ids, await asyncio.gather(*map(listing, hub_ids)), strict=True))
        return [
            Problem(("tools", n, "name"), not_listed(tool.hub, tool.name, listed))
            for n, tool in enumerate(tools)
            if (listed := listings.get(tool.hub)) is not None and tool.name not in listed
        ]

    # Upkeep

    async def prepare(self) -> None:
        """Import the SDK if any hub may need it, so that no call has to."""
        if any(hub.enabled for hub in self._catalog.hubs.values()):
            await load_sdk()

    async def keep_up(self) -> None:
        """The upkeep job, which runs until it is cancelled: pins, idle sessions and lapsed grants."""
        # Requests to hubs run beside the loop, so that a slow one delays no other.
        requests = Background()
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(UPKEEP_SECONDS):
                        await self._catalog_changed.wait()
                self._catalog_changed.clear()
                await self.prepare()
                self._start_pinning(requests)
                self._retry_rejected(requests)
                self.client.close_outdated(self._catalog.hubs)
                self.client.close_idle()
                with suppress(Unavailable):  # the store is down, and the next round tries again
                    await self.grants.record_lapses()
        finally:
            await requests.close()

    def _start_pinning(self, requests: Background) -> None:
        """Try each missing pin at once, and again whenever a hub's listing may have changed."""
        earlier, self._pin_attempts = self._pin_attempts, {}
        for skill in filter(None, map(self._catalog.in_force, self._catalog.published)):
            for view in self._pinner.unpinned(skill):
                key = skill.id, skill.version, view
                tried_at = earlier.get(key)
                if tried_at is None or monotonic() - tried_at > limits.LISTING_SECONDS:
                    requests.spawn(self._pin_in_background(skill, view, warn=tried_at is None))
                    tried_at = monotonic()
                self._pin_attempts[key] = tried_at

    def _retry_rejected(self, requests: Background) -> None:
        """A hub may take its credentials again with no change here, and meanwhile no run starts that would show it."""
        for hub_id, rejected_at in self._catalog.grants.rejected.items():
            if now() - max(rejected_at, self._retried_at.get(hub_id, 0)) > limits.LISTING_SECONDS * SECOND:
                self._retried_at[hub_id] = now()
                requests.spawn(self._retry_credentials(self._catalog.hubs[hub_id]))

    async def _retry_credentials(self, hub: Hub) -> None:
        with suppress(CallFailed, NotAuthorized, Unavailable):
            await self.list_tools(hub.id)
            await self.grants.judge_credentials(hub, rejected=False)

    async def _pin_in_background(self, skill: SkillVersion, view: HubView, *, warn: bool) -> None:
        problem = await self._pin(skill, view)
        if problem and warn:
            logger.warning("skill %s is not pinned yet: %s", skill.id, problem)

    async def _pin(self, skill: SkillVersion, view: HubView) -> str | None:
        """Returns why it failed, if it did."""
        try:
            await self._pinner.pin(skill, *view)
        except CallFailed as error:
            self._pin_problems.setdefault((skill.id, skill.version), {})[view] = redact(str(error))
            return str(error)
        except NotAuthorized as error:
            return str(error)
        return None
