"""Who may reach which hub with what token, and every change to that."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agentlog.catalog.catalog import Catalog
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import Hub
from agentlog.catalog.grants import Grant
from agentlog.hubs import Link
from agentlog.log.events.hubs import GRANT_CHANGED, GrantChange, GrantTerms, Reason, Status
from agentlog.outbound.calls import CallFailed, NotAuthorized

ACTOR = "agentlog"


def _holder(app_id: str, hub_id: str) -> str:
    return f"grant/{app_id}/{hub_id}"


class HubGrants:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def status(self, app_id: str, hub: Hub) -> Status:
        if hub.auth == "oauth":
            return self._catalog.grants.get(app_id, hub.id).status
        return "MISSING" if hub.auth == "bearer" and not hub.token else "ACTIVE"

    async def link(self, app_id: str, hub_id: str) -> Link:
        """The way to a hub as it is permitted now. Raises `CallFailed` or `NotAuthorized`."""
        catalog = self._catalog
        if (app_id, hub_id) in catalog.grants.all:
            await catalog.catch_up()  # another node may have replaced or revoked the grant a moment ago
        if not catalog.usable(hub_id):
            raise CallFailed(f"hub {hub_id!r} is unknown, disabled, or not shared between companies")
        hub = catalog.hubs[hub_id]
        if hub.auth == "none":
            return Link(app_id, hub)
        if hub.auth == "bearer":
            if token := hub.token and await catalog.vault.get(hub.token):
                return Link(app_id, hub, token)
            raise CallFailed(f"hub {hub_id!r} has no token" + (f": set {hub.token_env}" if hub.token_env else ""))
        if app_id not in catalog.apps or catalog.barred(catalog.apps[app_id]):
            raise CallFailed(f"hub {hub_id!r} can be used only by an enabled app that has authorized it")
        grant = catalog.grants.get(app_id, hub_id)
        if grant.status == "ACTIVE" and (token := grant.token and await catalog.vault.get(grant.token)):
            return Link(app_id, hub, token)
        raise NotAuthorized(hub_id)

    @asynccontextmanager
    async def linked(self, app_id: str, hub_id: str) -> AsyncIterator[Link]:
        """If the hub rejects the token meanwhile, that ends its grant, but no newer one."""
        link = await self.link(app_id, hub_id)
        try:
            yield link
        except NotAuthorized as refusal:
            name, lacking = self._catalog.vault.name(_holder(app_id, hub_id), link.token or ""), refusal.scopes
            await self._end(ACTOR, app_id, hub_id, "rejected", lambda grant: grant.token == name, lacking)
            raise

    async def give(
        self, app_id: str, hub_id: str, token: str, expires_at: int | None, scopes: list[str], valid: Callable[[], bool]
    ) -> bool:
        """Record a new grant, unless what led to it is no longer `valid` at that moment."""
        catalog = self._catalog
        name = await catalog.vault.put(_holder(app_id, hub_id), token)
        change = GrantChange(
            actor=f"app:{app_id}", kind="apps", id=app_id, hub=hub_id, status="ACTIVE", reason="authorized"
        )
        if expires_at is not None:
            change["expires_at"] = expires_at

        def edit(draft: Draft) -> Grant | None:
            if not valid():
                return None
            draft.add(GRANT_CHANGED, change, GrantTerms(token=name, scopes=scopes))
            return catalog.grants.get(app_id, hub_id)

        old = await catalog.change(change["actor"], edit)
        await self._forget(app_id, hub_id, old.token if old else name)
        return old is not None

    async def revoke(self, app_id: str, hub_id: str, actor: str) -> bool:
        return await self._end(actor, app_id, hub_id, "revoked", lambda grant: grant.recorded != "MISSING")

    async def catch_up(self) -> None:
        """Put on the record what has lapsed by itself, so that its token is dropped and its app is told."""
        for (app_id, hub_id), grant in list(self._catalog.grants.all.items()):
            if grant.status != grant.recorded:
                await self._end(ACTOR, app_id, hub_id, "moved" if grant.moved else "expired", grant.__eq__)

    async def _end(
        self,
        actor: str,
        app_id: str,
        hub_id: str,
        reason: Reason,
        applies: Callable[[Grant], bool],
        lacking: tuple[str, ...] = (),
    ) -> bool:
        def edit(draft: Draft) -> Grant | None:
            if not applies(grant := self._catalog.grants.get(app_id, hub_id)):
                return None
            gone = reason in ("revoked", "moved") or grant.moved
            status: Status = "MISSING" if gone else "REAUTH_REQUIRED"
            change = GrantChange(actor=actor, kind="apps", id=app_id, hub=hub_id, status=status, reason=reason)
            if reason == "expired" and grant.expires_at is not None:
                change["expires_at"] = grant.expires_at
            scopes = [] if gone else list(dict.fromkeys((*grant.scopes, *lacking)))
            draft.add(GRANT_CHANGED, change, GrantTerms(token=None, scopes=scopes))
            return grant

        async def record() -> bool:
            if old := await self._catalog.change(actor, edit):
                await self._forget(app_id, hub_id, old.token)
            return old is not None

        return await asyncio.shield(record())

    async def _forget(self, app_id: str, hub_id: str, name: str | None) -> None:
        if name and name != self._catalog.grants.get(app_id, hub_id).token:
            await self._catalog.vault.drop(name)
