"""The slowest of one client's calls to an echo agent, while a server makes its first use of a hub."""

import asyncio
import time
from uuid import uuid4

import aiohttp
import uvloop

from tools.benchmarks.harness import ECHO, MCP, Bench, offering
from tools.benchmarks.load import mcp_session
from tools.benchmarks.processes import listening

TOKEN = "bench-admin-token"
WARM_UP = 50
TARGET_MS = 100


async def slowest_echo(url: str, enable_hub: bool) -> float:
    async def call(agent: str, expected: bytes) -> float:
        began = time.perf_counter()
        params = {"name": f"agent_{agent}", "arguments": {"requestId": uuid4().hex, "message": "go"}}
        async with http.post(
            url + MCP, json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        ) as r:
            if expected not in (body := await r.read()):
                raise RuntimeError(f"a wrong answer: {body[-500:]}")
        return (time.perf_counter() - began) * 1000

    async def use_the_hub() -> None:
        if enable_hub:
            async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as admin:
                (await admin.patch(f"{url}/admin/v1/hubs/desk", json={"enabled": True})).raise_for_status()
        await call("desk", b"10 calls succeeded")

    async with aiohttp.ClientSession(headers=mcp_session(url + MCP)) as http:
        for _ in range(WARM_UP):
            await call("echo", b"COMPLETED")
        times, using = [], asyncio.create_task(use_the_hub())
        while not using.done():
            times.append(await call("echo", b"COMPLETED"))
        await using
    return max(times)


def run(bench: Bench) -> None:
    with listening("-m", "tools.benchmarks.desk", data_dir=bench.folder) as desk:
        tools = [{"hub": "desk", "name": "look", "risk": "read"}, {"hub": "desk", "name": "refund"}]
        agent = {"name": "desk", "id": "desk", "kind": "openai", "model": "0", "base_url": f"{desk.url}/v1"}
        for enabled, when in ((True, "had at its start"), (False, "is given while it runs")):
            config = offering(
                ECHO,
                agent | {"skills": ["desk"]},
                hubs=[{"id": "desk", "url": f"{desk.url}/mcp", "enabled": enabled}],
                skills=[{"id": "desk", "published": True, "tools": tools}],
            )
            with bench.agentlog(config, "--token", TOKEN) as server:
                ms = uvloop.run(slowest_echo(server.url, enable_hub=not enabled))
            work = f"The slowest other call during the first use of a hub that the server {when}"
            bench.report(work, f"{ms:.0f} ms", f"At most {TARGET_MS} ms", ms <= TARGET_MS)
