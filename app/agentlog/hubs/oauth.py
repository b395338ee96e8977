"""The authorization code flow with a hub's provider, in two halves that may run on different nodes."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import orjson
from mcp.client.oauth import (
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
)
from yarl import URL

from agentlog.catalog.entries import Hub
from agentlog.hubs.grants import AccessToken
from agentlog.hubs.http import is_trusted
from agentlog.hubs.oauth_http import oauth_client
from agentlog.log.event import SECOND
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.http import Http

_LATEST_EXPIRY = 2**33  # in seconds; a later one cannot be written as a date everywhere


@dataclass(frozen=True)
class AuthorizationRequest:
    """Where to send the browser, and what to keep until it comes back."""

    url: str = field(repr=False)
    state: str = field(repr=False)
    secrets: Json = field(repr=False)  # the PKCE verifier, and a newly registered client's secret
    pending: Json  # the rest of what `finish` needs


class Flow:
    """Both halves raise `CallFailed`."""

    def __init__(self, http: Http, hub: Hub, client_secret: str | None, redirect_uri: str) -> None:
        self._http, self._hub, self._client_secret, self._steps = http, hub, client_secret, OAuthSteps()
        settings = ServerSettings(
            scopes=hub.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=True,  # each hub has its own, which keeps providers from being mixed up
            allow_insecure_http=hub.trusted,
        )
        # The address is shown to browsers, as the `resource`, so a query with a key is left out.
        public_address = hub.address.partition("?")[0] if "${" in hub.address else hub.address
        self._context = StepContext(
            server_url=public_address, settings=settings, http_client_factory=partial(oauth_client, http, hub)
        )

    async def start(self, client_name: str, more_scopes: Sequence[str]) -> AuthorizationRequest:
        async with self._translate_errors():
            discovery = await self._steps.discover(self._for_discovery())
            server = discovery.authorization_server
            context = replace(self._for_issuer(server.issuer), client_name=client_name)
            page = URL(server.authorization_endpoint or self._hub.address)
            if page and not is_trusted(self._hub, page):
                await self._http.guard.resolve(page.raw_host or "")  # never send a browser to a private address
            wanted = [*await self._steps.select_scopes(context, discovery), *more_scopes]
            scopes = [scope for scope in dict.fromkeys(wanted) if scope != "offline_access"]
            client = await self._steps.get_client(context, discovery, scopes)
            pending = await self._steps.start_authorization(context, discovery, client, scopes)
        secrets = {"verifier": pending.code_verifier, "client_secret": pending.client.client_secret}
        private: Json = {"url": True, "state": True, "code_verifier": True, "client": {"client_secret", "extra"}}
        public = pending.model_dump(mode="json", exclude=private)
        return AuthorizationRequest(pending.url, pending.state, secrets, public)

    async def finish(self, pending: Json, secrets: Json, state: str, query: str) -> AccessToken:
        client = pending["client"] | {"client_secret": secrets["client_secret"]}
        whole = pending | {"url": "", "state": state, "code_verifier": secrets["verifier"], "client": client}
        started = PendingAuthorization.model_validate_json(orjson.dumps(whole))
        async with self._translate_errors():
            context = self._for_issuer(started.discovery.authorization_server.issuer)
            tokens = await self._steps.finish_authorization(context, started, f"{started.redirect_uri}?{query}")
        expires_at = None if tokens.expires_at is None else int(max(0, min(tokens.expires_at, _LATEST_EXPIRY)) * SECOND)
        return AccessToken(tokens.access_token, expires_at, started.scopes)

    def _for_discovery(self) -> StepContext:
        """Of the issuers that a hub lists, the SDK takes the first, or else that of the client which it is given."""
        return self._with_client(self._hub.issuer, "unused") if self._hub.issuer else self._context

    def _with_client(self, issuer: str, client_id: str) -> StepContext:
        client = RegisteredClient(issuer=issuer, client_id=client_id, client_secret=self._client_secret)
        return replace(self._context, settings=replace(self._context.settings, client=client))

    def _for_issuer(self, issuer: str) -> StepContext:
        hub = self._hub
        if hub.issuer and hub.issuer.rstrip("/") != issuer.rstrip("/"):
            raise CallFailed(f"the hub names the issuer {issuer!r:.200}, and not {hub.issuer!r}")
        return self._with_client(issuer, hub.client_id) if hub.client_id else self._context

    @asynccontextmanager
    async def _translate_errors(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._hub.timeout):
                yield
        except TimeoutError:
            raise CallFailed(f"the provider did not answer in {self._hub.timeout:g} s") from None
        except PreRegistrationRequiredError as error:
            raise CallFailed(
                f"the provider does not register clients: register {error.redirect_uri} with it, "
                "and give the hub its client_id"
            ) from None
        except (OAuthError, OSError, ValueError) as error:
            if isinstance(error, OAuthError) and error.reason == "issuer_not_listed":
                raise CallFailed(f"the hub never names the issuer {self._hub.issuer!r}") from None
            raise CallFailed(f"{error}: {error.__cause__}" if error.__cause__ else str(error)) from None
