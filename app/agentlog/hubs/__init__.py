"""Hubs: the downstream MCP servers whose tools agents call.

The policy of this package:

- A hub is not trusted. Its address passes the guard, its responses are bounded in size and its schemas in time, and
  its token is blanked out of what it returns.
- Apps share nothing. Each has its own session with a hub, and its own grant at an OAuth hub.
- A run pins the shapes of its tools, but permission is live: grants, drift and skills are checked just before a call.
- Nothing here sends a call twice. A failure says whether the hub may have acted, and the journal decides on a retry.
- Grants, pins and notices are events of the catalog, so every node sees them and a restart loses none.

`access` is the entry point for handlers, and `dispatch` for the tool loop. The MCP SDK and jsonschema are slow to
import, so only `session`, `oauth` and `schemas` import them, and those three are imported on first use.
"""

import asyncio
from functools import cache
from importlib import import_module


@cache
def _import_sdk() -> None:
    for module in ("agentlog.hubs.session", "agentlog.hubs.oauth", "agentlog.hubs.schemas"):
        import_module(module)


async def load_sdk() -> None:
    """Import the slow modules in a thread, so that importing them afterwards does not block the event loop."""
    await asyncio.to_thread(_import_sdk)
