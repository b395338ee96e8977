"""Downstream MCP servers, through the official SDK. It is slow to import, so only `load_sdk` brings it in."""

import asyncio
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module

from agentlog.catalog.entries import Hub


@dataclass(frozen=True, slots=True)
class Link:
    """One app's way to one hub."""

    app: str
    hub: Hub
    token: str | None = field(default=None, repr=False)


@cache
def _import_sdk() -> None:
    for module in ("agentlog.hubs.session", "agentlog.hubs.oauth", "jsonschema", "regex"):
        import_module(module)


async def load_sdk() -> None:
    """After this, `session` and `oauth` can be imported without holding up every other request."""
    await asyncio.to_thread(_import_sdk)
