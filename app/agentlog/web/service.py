"""What handlers share, and what a route is."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from aiohttp import web

from agentlog.engine.engine import Engine
from agentlog.log.location import Location
from agentlog.web.rates import RateLimiter
from agentlog.web.refusals import Refusals
from agentlog.web.sse import Streams
from agentlog.web.tokens import Role, Tokens


@dataclass(frozen=True)
class Settings:
    """The flags of `agentlog serve`."""

    location: Location
    host: str = "127.0.0.1"
    port: int = 8000
    tokens: tuple[tuple[Role, str], ...] = field(default=(), repr=False)
    history: Path | None = None
    history_prompt_limit: int | None = None
    history_final_limit: int | None = None
    session_ttl: float | None = None
    max_sessions: int | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None


@dataclass(frozen=True)
class Service:
    settings: Settings
    engine: Engine
    access: Tokens
    refusals: Refusals
    streams: Streams
    rates: RateLimiter = field(default_factory=RateLimiter)


class Route(NamedTuple):
    """No route exists without a door, and the door decides what its handler is given.

    public   anyone                                         handler(request)
    partner  an app, by Basic auth                          handler(request, app)
    team     a token of `role` or above, or open mode       handler(request, caller)
    admin    a token of `role` or above, always             handler(request, caller)
    console  a signed-in browser; the console's own guard   handler(request)
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[web.StreamResponse]]
    door: Literal["public", "partner", "team", "admin", "console"]
    role: Role | None = None
    summary: str = ""  # for the OpenAPI document, like the next two
    body: Any = None  # the type that validates the request's body
    query: Any = None  # the model that validates its query
