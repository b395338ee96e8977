"""Hubs: the downstream MCP servers whose tools agents call.

The policy of this package:

- A hub is not trusted. Its address passes the guard, its responses are bounded in size and its schemas in time, and
  its token is blanked out of what it returns.
- Each app has its own session with a hub that is an address, and its own grant at an OAuth hub.
- What a hub sends is read liberally, but only proof that nothing ran lets a write be sent again.
- A run pins the shapes of its tools, but permission is live: grants, drift and skills are checked just before a call.
- Nothing here sends a call twice. A failure says whether the hub may have acted, and the journal decides on a retry.
- Grants and pins are events of the catalog, so every node sees them and a restart loses none.

`access` is the entry point for handlers, and `dispatch` for the tool loop. The MCP SDK and jsonschema are slow to
import, so only `connecting`, `oauth`, `schemas` and what they use import them. A server imports those before it
listens if it has a hub, and otherwise when it gets one.
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module

_SLOW_MODULES = ("agentlog.hubs.connecting", "agentlog.hubs.oauth", "agentlog.hubs.schemas", "anyio._backends._asyncio")
_importing = ThreadPoolExecutor(1, "import")


@cache
def _import_sdk() -> None:
    # The event loop gives up the interpreter at every system call, and by default waits 5 ms to have it back.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(0.0002)
    try:
        for module in _SLOW_MODULES:
            import_module(module)
    finally:
        sys.setswitchinterval(usual)


async def load_sdk() -> None:
    """Import the slow modules in a thread, so that importing them afterwards does not block the event loop."""
    await asyncio.get_running_loop().run_in_executor(_importing, _import_sdk)
