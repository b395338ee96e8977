import asyncio
import socket
from types import SimpleNamespace

import pytest

from tests.hubs.support import Hub
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def no_wait_before_a_retry(monkeypatch):
    monkeypatch.setattr("agentlog.engine.live.random", SimpleNamespace(uniform=lambda least, most: 0))


@pytest.fixture
async def start_hub(aiohttp_server):
    async def start():
        hub = Hub()
        hub.url = str((await aiohttp_server(hub.app)).make_url("/mcp"))
        return hub

    return start


@pytest.fixture
async def hub(start_hub):
    return await start_hub()


@pytest.fixture
async def shop():
    """A server that we did not write: fastmcp, as both the hub and its OAuth provider."""
    import uvicorn
    from fastmcp import FastMCP
    from fastmcp.server.auth.auth import ClientRegistrationOptions
    from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider

    with socket.create_server(("127.0.0.1", 0)) as listener:
        base = f"http://127.0.0.1:{listener.getsockname()[1]}"
        provider = InMemoryOAuthProvider(
            base_url=base, client_registration_options=ClientRegistrationOptions(enabled=True)
        )
        mcp, refunds = FastMCP("shop", auth=provider), []

        @mcp.tool(annotations={"readOnlyHint": True})
        async def look(order: str) -> str:
            return f"order {order} is paid"

        @mcp.tool
        async def refund(order: str) -> str:
            refunds.append(order)
            return f"refunded {order}"

        server = uvicorn.Server(uvicorn.Config(mcp.http_app(), log_config=None, ws="none", timeout_graceful_shutdown=1))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        yield SimpleNamespace(url=f"{base}/mcp", base=base, mcp=mcp, provider=provider, refunds=refunds)
        server.should_exit = True
        await serving
