"""All that agentlog calls out to, on one loopback port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from tools.drills.evidence import Evidence, Phase
from tools.drills.hubs import Hubs
from tools.drills.model import DrillModel
from tools.drills.provider import Provider


@asynccontextmanager
async def world(seed: int, phase: Phase, evidence: Evidence) -> AsyncIterator[str]:
    """Gives its address."""
    model, hubs, provider = DrillModel(seed, phase, evidence), Hubs(seed, phase, evidence), Provider(seed, phase)
    hubs.bank.app.middlewares.append(provider.guard)
    root = web.Application()
    root.add_routes(provider.routes)
    for prefix, part in {
        "/model": model.app,
        "/pos": hubs.pos.app,
        "/bank": hubs.bank.app,
        "/tools": hubs.tools,
    }.items():
        root.add_subapp(prefix, part)
    runner = web.AppRunner(root, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
