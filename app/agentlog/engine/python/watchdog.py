"""Naming the code that blocks the event loop, and with it every other run."""

import asyncio
import logging
import sys
import threading
import traceback
from time import monotonic

from agentlog.catalog.functions import is_hosting

logger = logging.getLogger(__name__)

BLOCKED_SECONDS = 0.5
IDLE_SECONDS = 10


async def name_blockers() -> None:
    """Runs until it is cancelled. A thread looks at the loop's stack whenever the loop has missed its beat."""
    while not is_hosting():  # only users' code blocks, and a reload may bring some
        await asyncio.sleep(IDLE_SECONDS)
    loop_thread, over, beat = threading.get_ident(), threading.Event(), monotonic()

    def look() -> None:
        reported = 0.0
        while not over.wait(BLOCKED_SECONDS / 5):
            if beat != reported and monotonic() - beat > BLOCKED_SECONDS:
                reported, stack = beat, traceback.extract_stack(sys._current_frames().get(loop_thread), limit=8)
                places = ", from ".join(f"{each.name} ({each.filename}:{each.lineno})" for each in reversed(stack))
                logger.warning("the event loop has been blocked for %g s, in %s", BLOCKED_SECONDS, places)

    threading.Thread(target=look, name="agentlog-watchdog", daemon=True).start()
    try:
        while True:
            beat = monotonic()
            await asyncio.sleep(BLOCKED_SECONDS / 5)
    finally:
        over.set()
