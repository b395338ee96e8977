"""The operator's own callers: people, role tokens, and open mode."""

import secrets
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from aiohttp import web
from yarl import URL

from agentlog.catalog import demo
from agentlog.catalog.fields import is_loopback
from agentlog.catalog.sealing import token_digest
from agentlog.log.keys import write_private
from agentlog.redaction import conceal
from agentlog.runtime.runtime import Runtime

PERSON = "person:"
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via")


class Role(IntEnum):
    readonly = 1
    user = 2
    operator = 3
    admin = 4


class Caller(NamedTuple):
    role: Role
    name: str  # the owner of its runs and the actor of its changes; it has a colon, which no app's id has
    credential: str = ""  # the digest of its token

    @property
    def is_person(self) -> bool:
        return self.name.startswith(PERSON)


OPEN_MODE = Caller(Role.admin, "local:open")


class Tokens:
    def __init__(self, runtime: Runtime, tokens: Sequence[tuple[Role, str]], host: str) -> None:
        self._runtime, location = runtime, runtime.location
        public_host = URL(runtime.config.server.public_url or "http://localhost").host
        self._may_be_open = not tokens and is_loopback(host) and is_loopback(public_host)
        self.admin_token_file = None if tokens else location.admin_token_file
        if self.admin_token_file:
            kept, keys = location.admin_token(), runtime.keys
            if kept is None or token_digest(keys, kept) in keys.retired_tokens:
                made = keys.admin_token if location.database_url else secrets.token_urlsafe(32)
                write_private(self.admin_token_file, made + "\n")
            tokens = [(Role.admin, location.admin_token() or "")]
        digests = {token_digest(runtime.keys, conceal(token)): role for role, token in sorted(tokens) if token}
        self._roles = {digest: Caller(role, f"{role.name}:{digest[:12]}", digest) for digest, role in digests.items()}
        self._callers, self._catalog_seq = self._roles, 0

    @property
    def callers(self) -> dict[str, Caller]:
        """By the digest of their token. One that is also a role token is shared, so it stands for no person."""
        catalog = self._runtime.catalog
        if self._catalog_seq != catalog.seq:
            people = {
                person.token: Caller(Role[person.role], PERSON + person.name, person.token)
                for person in catalog.people.values()
                if person.enabled and person.token
            }
            self._callers, self._catalog_seq = people | self._roles, catalog.seq
        return self._callers

    def by_token(self, token: str) -> Caller | None:
        """The digest is keyed, so the time that the look-up takes says nothing about any token."""
        return self.callers.get(token_digest(self._runtime.keys, token))

    def is_current(self, caller: Caller) -> bool:
        """False once a person's token is revoked, or their role has changed."""
        return not caller.is_person or self.callers.get(caller.credential) == caller

    def identify(self, request: web.Request, *, open_mode: bool) -> Caller | None:
        caller = self.by_token(token) if (token := bearer_token(request)) else None
        return caller or (OPEN_MODE if open_mode and self.is_open and _is_local(request) else None)

    @property
    def is_open(self) -> bool:
        catalog = self._runtime.catalog
        demo_only = demo.ACTOR in catalog.applied and all(app_id == demo.APP_ID for app_id in catalog.apps)
        return self._may_be_open and not catalog.people and (demo_only or not catalog.apps)


def bearer_token(request: web.Request) -> str:
    """Empty if there is none."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _is_local(request: web.Request) -> bool:
    """False if the request comes from another site's page, by a rebound DNS name, or through a proxy."""
    headers = request.headers
    try:
        here = URL(f"{request.scheme}://{request.host}")
        same_origin = "Origin" not in headers or URL(headers["Origin"]).origin() == here.origin()
    except ValueError:
        return False
    return is_loopback(here.host) and same_origin and not any(name in headers for name in _PROXY_HEADERS)
