"""An OAuth provider that signs anyone in, and guards one hub. It revokes tokens in mid-run, so that runs pause."""

import random
import secrets
from typing import Any

from aiohttp import web
from yarl import URL

from tools.drills.evidence import Phase

REVOCATION_CHANCE = 0.3  # for each call of a tool


class Provider:
    def __init__(self, seed: int, phase: Phase) -> None:
        self._rng, self._phase = random.Random(f"{seed} provider"), phase
        self._tokens: set[str] = set()
        self.routes = [
            web.get("/.well-known/oauth-protected-resource/{hub:.*}", self._describe_hub),
            web.get("/.well-known/oauth-authorization-server", self._describe),
            web.get("/authorize", self._authorize),
            web.post("/token", self._issue_token),
        ]

    @web.middleware
    async def guard(self, request: web.Request, handler: Any) -> web.StreamResponse:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_call = b'"tools/call"' in await request.read()
        if is_call and not self._phase.is_calm and self._rng.random() < REVOCATION_CHANCE:
            self._tokens.discard(token)
        if token not in self._tokens:
            return web.Response(status=401, headers={"WWW-Authenticate": "Bearer"})
        return await handler(request)

    async def _describe_hub(self, request: web.Request) -> web.Response:
        here = str(request.url.origin())
        return web.json_response({"resource": f"{here}/{request.match_info['hub']}", "authorization_servers": [here]})

    async def _describe(self, request: web.Request) -> web.Response:
        here = str(request.url.origin())
        return web.json_response(
            {
                "issuer": here,
                "authorization_endpoint": f"{here}/authorize",
                "token_endpoint": f"{here}/token",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": ["none"],
            }
        )

    async def _authorize(self, request: web.Request) -> web.Response:
        raise web.HTTPFound(URL(request.query["redirect_uri"]).with_query(code="code", state=request.query["state"]))

    async def _issue_token(self, request: web.Request) -> web.Response:
        self._tokens.add(token := secrets.token_hex())
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": 86400})
