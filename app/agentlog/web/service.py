"""What handlers share, and what a route is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from aiohttp import web

from agentlog.errors import Refused
from agentlog.runtime.local import LocalOperations
from agentlog.runtime.runtime import Runtime, TeamSettings
from agentlog.web.guessing import Guesses
from agentlog.web.rates import RateLimiter
from agentlog.web.sse import Streams
from agentlog.web.tokens import Role, Tokens


@dataclass(frozen=True, kw_only=True)
class Settings(TeamSettings):
    """The flags of `agentlog serve`."""

    host: str = "127.0.0.1"
    port: int = 8000
    tokens: tuple[tuple[Role, str], ...] = field(default=(), repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None


@dataclass(frozen=True)
class Service:
    runtime: Runtime
    tokens: Tokens
    streams: Streams
    guesses: Guesses
    rates: RateLimiter = field(default_factory=RateLimiter)

    def operations(self, actor: str) -> LocalOperations:
        return LocalOperations(self.runtime, actor)


class Route(NamedTuple):
    """Every route says how its callers are authenticated, and that decides what its handler is given.

    public   anyone                                         handler(request)
    partner  an app, by its id and secret                   handler(request, app)
    team     a token of `role` or above, or open mode       handler(request, caller)
    admin    a token of `role` or above, always             handler(request, caller)
    console  a signed-in browser; the console's own guard   handler(request)
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[web.StreamResponse]]
    auth: Literal["public", "partner", "team", "admin", "console"]
    role: Role | None = None
    summary: str = ""  # for the OpenAPI document, like the next two
    body: Any = None  # the type that validates the request's body
    query: Any = None  # the model that validates its query
    refusal: Callable[[web.Request, Refused], web.Response] | None = None  # for partners, if not as MCP words it
