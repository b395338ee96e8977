"""Authorizing an app at an OAuth hub: the ticket in the link, and the browser's round trip to the hub's provider.

Any node can handle either half of the trip, also after a restart. A trip is a stream, whose second event uses up its
`state`. Its secrets travel encrypted in the browser's cookie: that binds the trip to the browser, and an abandoned
trip leaves no secret behind.
"""

import base64
import os
from collections.abc import Callable
from hmac import compare_digest
from typing import TYPE_CHECKING, NamedTuple

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from agentlog import limits
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import App, Hub
from agentlog.hubs import load_sdk
from agentlog.hubs.grants import HubGrants
from agentlog.log.appender import Conflict
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json, Nothing
from agentlog.log.events.hubs import AUTHORIZATION_RETURNED, AUTHORIZATION_STARTED, Pending, Trip
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.http import Http

if TYPE_CHECKING:
    from agentlog.hubs.oauth import Flow

START_PATH = "/openapi/v1/mcp/authorization/start"
CALLBACK_PATH = "/openapi/v1/mcp/authorization/callback"


class InvalidTrip(Exception):
    """The ticket or the state is unknown, used, expired or another browser's."""


class Redirect(NamedTuple):
    url: str
    state: str
    cookie: str


class Tickets:
    """The right to authorize one app at one hub. Tickets are signed and not stored, so a listing writes nothing."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._keys = catalog, catalog.keys

    def basis(self, app_id: str, hub_id: str) -> str | None:
        """A digest of the state that a ticket depends on, or None if the app may not authorize at the hub.

        Completing an authorization changes it, so a ticket works only once.
        """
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
        if len(parts) != 4 or not ticket.isascii() or not self.basis(parts[0], parts[1]):
            return None
        app_id, hub_id, expires, _ = parts
        if not compare_digest(ticket, self._signed(app_id, hub_id, expires)) or int(expires) * SECOND < now():
            return None
        return self._catalog.apps[app_id], self._catalog.hubs[hub_id]

    def _signed(self, app_id: str, hub_id: str, expires: str) -> str:
        signature = self._keys.sign("ticket", f"{self.basis(app_id, hub_id)} {expires}")
        return f"{app_id}~{hub_id}~{expires}~{signature}"


class Authorization:
    def __init__(self, catalog: Catalog, grants: HubGrants, http: Http, public_url: Callable[[], str]) -> None:
        self._catalog, self._store, self._keys = catalog, catalog.store, catalog.keys
        self._grants, self._http, self._public_url = grants, http, public_url
        self._cipher = AESGCM(catalog.keys.derive("authorization"))
        self.tickets = Tickets(catalog)

    def start_url(self, app_id: str, hub_id: str) -> str:
        return f"{self._public_url()}{START_PATH}?ticket={self.tickets.issue(app_id, hub_id)}"

    def redirect_uri(self, hub_id: str) -> str:
        return f"{self._public_url()}{CALLBACK_PATH}/{hub_id}"

    async def start(self, app: App, hub: Hub) -> Redirect:
        """For the holder of a valid ticket. Raises `CallFailed`."""
        trip = Trip(app=app.id, hub=hub.id, standing=self.tickets.basis(app.id, hub.id) or "")
        flow, scopes = await self._flow(hub), self._catalog.grants.get(app.id, hub.id).scopes
        request = await flow.start(f"{app.name or app.id} (agentlog)", scopes)
        await self._store.record(
            self._stream(request.state), AUTHORIZATION_STARTED, trip, Pending(pending=request.pending)
        )
        nonce = os.urandom(12)
        sealed = nonce + self._cipher.encrypt(nonce, orjson.dumps(request.secrets), request.state.encode())
        return Redirect(request.url, request.state, base64.urlsafe_b64encode(sealed).decode().rstrip("="))

    async def finish(self, hub_id: str, state: str, cookie: str, query: str) -> tuple[App, Hub]:
        """Exchange the code for a grant. Raises `InvalidTrip` or `CallFailed`."""
        secrets = self._decrypt_cookie(state, cookie)
        await self._catalog.catch_up()
        started = await self._store.last(self._stream(state))
        if not (started and AUTHORIZATION_STARTED.matches(started) and started.envelope["hub"] == hub_id):
            raise InvalidTrip
        app_id, basis = started.envelope["app"], started.envelope["standing"]

        def ticket_is_valid() -> bool:
            return self.tickets.basis(app_id, hub_id) == basis

        hub, appender = self._catalog.hubs[hub_id], self._store.appender(started.stream, started)
        if not ticket_is_valid():
            raise InvalidTrip
        appender.append(AUTHORIZATION_RETURNED, Nothing(), Nothing())
        try:
            await appender.durable()
        except Conflict:
            raise InvalidTrip from None
        access = await (await self._flow(hub)).finish(started.payload["pending"], secrets, state, query)
        if not await self._grants.give(app_id, hub_id, access, still_valid=ticket_is_valid):
            raise InvalidTrip
        return self._catalog.apps[app_id], hub

    def receipt(self, app: App, hub: Hub, state: str) -> str:
        """For the browser that has just completed this trip. It grants nothing, and lasts as long as that grant."""
        return self._signed_receipt(app.id, hub.id, self._stream(state).rpartition("/")[2])

    async def read_receipt(self, receipt: str, *, state: str = "", ticket: str = "") -> tuple[App, Hub] | None:
        """Who is connected where, if the receipt is for this trip, or for the app and hub of this ticket."""
        await self._catalog.catch_up()
        if len(parts := receipt.split("~")) != 4 or not receipt.isascii():
            return None
        app_id, hub_id, trip, _ = parts
        is_for_it = ticket.startswith(f"{app_id}~{hub_id}~") or self._stream(state).endswith(f"/{trip}")
        is_active = self._catalog.grants.get(app_id, hub_id).status == "ACTIVE"
        if not (is_for_it and is_active and compare_digest(receipt, self._signed_receipt(app_id, hub_id, trip))):
            return None
        return self._catalog.apps[app_id], self._catalog.hubs[hub_id]

    def _signed_receipt(self, app_id: str, hub_id: str, trip: str) -> str:
        signature = self._keys.sign("receipt of a trip", f"{self.tickets.basis(app_id, hub_id)} {trip}")
        return f"{app_id}~{hub_id}~{trip}~{signature}"

    def _stream(self, state: str) -> str:
        return f"authorization/{self._keys.digest('state', state)}"

    def _decrypt_cookie(self, state: str, cookie: str) -> Json:
        try:
            sealed = base64.urlsafe_b64decode(cookie + "==")
            return dict(orjson.loads(self._cipher.decrypt(sealed[:12], sealed[12:], state.encode())))
        except (ValueError, InvalidTag):
            raise InvalidTrip from None

    async def _flow(self, hub: Hub) -> "Flow":
        await load_sdk()
        from agentlog.hubs.oauth import Flow

        secret = hub.client_secret and await self._catalog.vault.get(hub.client_secret)
        if hub.client_secret_env and not secret:
            raise CallFailed(f"hub {hub.id!r} has no client secret: set {hub.client_secret_env}")
        return Flow(self._http, hub, secret, self.redirect_uri(hub.id))
