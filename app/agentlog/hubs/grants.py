"""Which app may reach which hub with what token, and every change to that."""

import asyncio
import logging
import os
import re
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from agentlog.catalog.catalog import Catalog
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import Hub
from agentlog.catalog.environment import filled_in, variable_value
from agentlog.catalog.grants import Grant
from agentlog.log.events.catalog import CATALOG, Entry
from agentlog.log.events.hubs import (
    CREDENTIALS_ACCEPTED,
    CREDENTIALS_REJECTED,
    GRANT_CHANGED,
    GrantChange,
    GrantTerms,
    Reason,
    Status,
)
from agentlog.outbound.addresses import OpenAddress, open_address
from agentlog.outbound.calls import CallFailed, NotAuthorized
from agentlog.outbound.headers import open_headers
from agentlog.redaction import SECRET_NAME, conceal, conceal_while_used

logger = logging.getLogger(__name__)

ACTOR = "agentlog"  # of the catalog's events that no person or app caused
_HAS_PASSWORD = re.compile(r"://[^/@]*:[^/@]+@")


@dataclass(frozen=True, slots=True)
class Link:
    """A hub, and the credentials with which one app reaches it."""

    app: str = field(compare=False)
    hub: Hub
    address: OpenAddress = field(repr=False)  # empty for a program
    token: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)

    def secrets(self) -> list[str]:
        """What to blank out of results. Other headers and variables, such as a folder or a version, may be data."""
        hub = self.hub
        named = [*self.headers.items(), *self.env.items(), ("token", self.token or "")]
        named += [(name, variable_value(name)) for name in hub.required_env or ()]
        for word in filter(None, (hub.command, *(hub.args or ()), hub.cwd)):
            named += filled_in(word, ChainMap(dict(self.env), os.environ))
        values = [value for name, value in named if SECRET_NAME.search(name) or _HAS_PASSWORD.search(value)]
        values += self.address.keys
        return [secret for value in values for secret in (value, value.rpartition(" ")[2]) if len(secret) >= 8]


@dataclass(frozen=True)
class AccessToken:
    """All that is kept of a token response. A refresh token is not."""

    token: str = field(repr=False)
    expires_at: int | None
    scopes: tuple[str, ...]


class HubGrants:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def status(self, app_id: str, hub: Hub) -> Status:
        if hub.auth == "oauth":
            return self._catalog.grants.get(app_id, hub.id).status
        if hub.id in self._catalog.grants.rejected:
            return "REAUTH_REQUIRED"
        lacks_header = (hub.headers_env or {}).keys() - (hub.headers or {}).keys()
        return "MISSING" if (hub.auth == "bearer" and not hub.token) or lacks_header else "ACTIVE"

    async def link(self, app_id: str, hub_id: str) -> Link:
        """The link that is permitted now. Raises `CallFailed` or `NotAuthorized`."""
        catalog = self._catalog
        if (app_id, hub_id) in catalog.grants.all:
            await catalog.catch_up()  # another node may have replaced or revoked the grant a moment ago
        if not catalog.usable(hub_id):
            raise CallFailed(f"hub {hub_id!r} is unknown, disabled, or not shared between companies")
        hub = catalog.hubs[hub_id]
        if unset := [name for name in hub.required_env or () if not variable_value(name)]:
            raise CallFailed(f"hub {hub_id!r} lacks a variable: set {unset[0]}")
        headers = await open_headers(catalog.vault, hub.headers, hub.headers_env, f"hub {hub_id!r}")
        address = await open_address(catalog.vault, hub.url or "", f"hub {hub_id!r}")
        link = Link(app_id, hub, address, await self._token(app_id, hub), headers, await self._environment(hub))
        keep = conceal if hub.command else conceal_while_used  # a program may print its secrets at any time
        for secret in link.secrets():
            keep(secret)
        return link

    async def _environment(self, hub: Hub) -> dict[str, str]:
        env = {}
        for name, sealed in (hub.env or {}).items():
            if (assignment := await self._catalog.vault.get(sealed)) is None:
                raise CallFailed(f"the variable {name} of hub {hub.id!r} has been withdrawn")
            env[name] = conceal(assignment).partition("=")[2]
        return env

    async def _token(self, app_id: str, hub: Hub) -> str | None:
        catalog, hub_id = self._catalog, hub.id
        if hub.auth == "none":
            return None
        if hub.auth == "bearer":
            token = await catalog.vault.get(hub.token) if hub.token else None
            if not token:
                raise CallFailed(f"hub {hub_id!r} has no token" + (f": set {hub.token_env}" if hub.token_env else ""))
            return token
        if app_id not in catalog.apps or catalog.barred(catalog.apps[app_id]):
            raise CallFailed(f"hub {hub_id!r} can be used only by an enabled app that has authorized it")
        grant = catalog.grants.get(app_id, hub_id)
        token = await catalog.vault.get(grant.token) if grant.status == "ACTIVE" and grant.token else None
        if not token:
            raise NotAuthorized(hub_id)
        return token

    @asynccontextmanager
    async def linked(self, app_id: str, hub_id: str) -> AsyncIterator[Link]:
        """Lend a link. If the hub rejects its token, end that grant, unless a newer one has replaced it."""
        link = await self.link(app_id, hub_id)
        try:
            yield link
        except NotAuthorized as refusal:
            if link.hub.auth != "oauth":
                await self.judge_credentials(link.hub, rejected=True)
                raise
            rejected = self._catalog.vault.name(_vault_holder(app_id, hub_id), link.token or "")
            await self._end(ACTOR, app_id, hub_id, "rejected", lambda grant: grant.token == rejected, refusal.scopes)
            raise

    async def judge_credentials(self, hub: Hub, *, rejected: bool) -> None:
        """Record what a hub said to its own token or headers, unless it is known or they have been changed since."""
        catalog, envelope = self._catalog, Entry(actor=ACTOR, kind="hubs", id=hub.id)

        def edit(draft: Draft) -> None:
            if catalog.hubs[hub.id] == hub and (hub.id in catalog.grants.rejected) != rejected:
                draft.add(CREDENTIALS_REJECTED if rejected else CREDENTIALS_ACCEPTED, envelope, {})
                if rejected:
                    logger.warning("hub %s refuses its credentials", hub.id)

        await asyncio.shield(catalog.change(ACTOR, edit))

    async def give(self, app_id: str, hub_id: str, access: AccessToken, *, still_valid: Callable[[], bool]) -> bool:
        """Record a new grant, if `still_valid` holds at the moment of the change. Returns whether it did."""
        catalog = self._catalog
        name = catalog.vault.name(_vault_holder(app_id, hub_id), access.token)
        change = GrantChange(
            actor=f"app:{app_id}", kind="apps", id=app_id, hub=hub_id, status="ACTIVE", reason="authorized"
        )
        if access.expires_at is not None:
            change["expires_at"] = access.expires_at

        def edit(draft: Draft) -> Grant | None:
            if not still_valid():
                return None
            draft.add(GRANT_CHANGED, change, GrantTerms(token=name, scopes=list(access.scopes)))
            return catalog.grants.get(app_id, hub_id)

        async with catalog.vault.changing(CATALOG, [name]):
            await catalog.vault.put(_vault_holder(app_id, hub_id), access.token)
            old = await catalog.change(change["actor"], edit)
            await self._drop_unused_token(app_id, hub_id, old.token if old else name)
        return old is not None

    async def revoke(self, app_id: str, hub_id: str, actor: str) -> bool:
        return await self._end(actor, app_id, hub_id, "revoked", lambda grant: grant.recorded != "MISSING")

    async def record_lapses(self) -> None:
        """End the grants that have expired or whose hub has moved, so that tokens are dropped and apps are told."""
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
        missing_scopes: tuple[str, ...] = (),
    ) -> bool:
        """End the current grant if `applies` holds for it. The next authorization also asks for `missing_scopes`."""

        def edit(draft: Draft) -> Grant | None:
            grant = self._catalog.grants.get(app_id, hub_id)
            if not applies(grant):
                return None
            gone = reason in ("revoked", "moved") or grant.moved
            status: Status = "MISSING" if gone else "REAUTH_REQUIRED"
            change = GrantChange(actor=actor, kind="apps", id=app_id, hub=hub_id, status=status, reason=reason)
            if reason == "expired" and grant.expires_at is not None:
                change["expires_at"] = grant.expires_at
            scopes = [] if gone else list(dict.fromkeys((*grant.scopes, *missing_scopes)))
            draft.add(GRANT_CHANGED, change, GrantTerms(token=None, scopes=scopes))
            return grant

        async def record() -> bool:
            if old := await self._catalog.change(actor, edit):
                await self._drop_unused_token(app_id, hub_id, old.token)
            return old is not None

        return await asyncio.shield(record())  # a cancelled caller must not leave the token in the vault

    async def _drop_unused_token(self, app_id: str, hub_id: str, name: str | None) -> None:
        if name and name != self._catalog.grants.get(app_id, hub_id).token:
            await self._catalog.vault.drop(name)


def _vault_holder(app_id: str, hub_id: str) -> str:
    return f"grant/{app_id}/{hub_id}"
