"""A browser's trip to a hub's provider and back. Any node can take either half, also after a restart.

The trip is a stream, whose second event uses up its `state`. Its secrets travel encrypted in the browser's cookie:
that binds the trip to the browser, and one that is abandoned leaves no secret behind.
"""

import base64
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import App, Hub
from agentlog.hubs import load_sdk
from agentlog.hubs.grants import HubGrants
from agentlog.hubs.tickets import Tickets
from agentlog.log.appender import Conflict
from agentlog.log.events import Json, Nothing
from agentlog.log.events.hubs import AUTHORIZATION_RETURNED, AUTHORIZATION_STARTED, Pending, Trip
from agentlog.log.keys import Keys
from agentlog.log.store import Store
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.http import Http

if TYPE_CHECKING:
    from agentlog.hubs.oauth import Flow

START_PATH = "/openapi/v1/mcp/authorization/start"
CALLBACK_PATH = "/openapi/v1/mcp/authorization/callback"


class Spent(Exception):
    """The ticket or the state is unknown, used, expired or another browser's."""


class Redirect(NamedTuple):
    url: str
    state: str
    cookie: str


class Authorization:
    def __init__(
        self, store: Store, keys: Keys, catalog: Catalog, http: Http, grants: HubGrants, public_url: Callable[[], str]
    ) -> None:
        self._store, self._keys, self._catalog, self._http, self._grants = store, keys, catalog, http, grants
        self._public_url = public_url
        self._cipher = AESGCM(keys.derive("authorization"))
        self.tickets = Tickets(catalog, keys)

    def start_url(self, app_id: str, hub_id: str) -> str:
        return f"{self._public_url()}{START_PATH}?ticket={self.tickets.issue(app_id, hub_id)}"

    def redirect_uri(self, hub_id: str) -> str:
        return f"{self._public_url()}{CALLBACK_PATH}/{hub_id}"

    async def start(self, app: App, hub: Hub) -> Redirect:
        """For the holder of a valid ticket. Raises `CallFailed`."""
        trip = Trip(app=app.id, hub=hub.id, standing=self.tickets.standing(app.id, hub.id) or "")
        flow, scopes = await self._flow(hub), self._catalog.grants.get(app.id, hub.id).scopes
        departure = await flow.start(f"{app.name or app.id} (agentlog)", scopes)
        await self._store.record(
            self._stream(departure.state), AUTHORIZATION_STARTED, trip, Pending(pending=departure.pending)
        )
        nonce = os.urandom(12)
        sealed = nonce + self._cipher.encrypt(nonce, orjson.dumps(departure.secrets), departure.state.encode())
        return Redirect(departure.url, departure.state, base64.urlsafe_b64encode(sealed).decode().rstrip("="))

    async def finish(self, hub_id: str, state: str, cookie: str, query: str) -> tuple[App, Hub]:
        """Exchange the code for a grant. Raises `Spent` or `CallFailed`."""
        secrets = self._opened(state, cookie)
        await self._catalog.catch_up()
        started = await self._store.last(self._stream(state))
        if not (started and AUTHORIZATION_STARTED.matches(started) and started.envelope["hub"] == hub_id):
            raise Spent
        app_id, standing = started.envelope["app"], started.envelope["standing"]

        def valid() -> bool:
            return self.tickets.standing(app_id, hub_id) == standing

        hub, appender = self._catalog.hubs[hub_id], self._store.appender(started.stream, started)
        if not valid():
            raise Spent
        appender.append(AUTHORIZATION_RETURNED, Nothing(), Nothing())
        try:
            await appender.durable()
        except Conflict:
            raise Spent from None
        access = await (await self._flow(hub)).finish(started.payload["pending"], secrets, state, query)
        if not await self._grants.give(app_id, hub_id, access.token, access.expires_at, list(access.scopes), valid):
            raise Spent
        return self._catalog.apps[app_id], hub

    def _stream(self, state: str) -> str:
        return f"authorization/{self._keys.digest('state', state)}"

    def _opened(self, state: str, cookie: str) -> Json:
        try:
            sealed = base64.urlsafe_b64decode(cookie + "==")
            return dict(orjson.loads(self._cipher.decrypt(sealed[:12], sealed[12:], state.encode())))
        except (ValueError, InvalidTag):
            raise Spent from None

    async def _flow(self, hub: Hub) -> "Flow":
        await load_sdk()
        from agentlog.hubs.oauth import Flow

        secret = hub.client_secret and await self._catalog.vault.get(hub.client_secret)
        if hub.client_secret_env and not secret:
            raise CallFailed(f"hub {hub.id!r} has no client secret: set {hub.client_secret_env}")
        return Flow(self._http, hub, secret, self.redirect_uri(hub.id))
