"""The client that the suite runs: a real server, with the suite's mock as its hub, and someone to press its buttons.

It authorizes whenever it is asked to, a few times at most, lists the hub's tools and calls them. Whether it was right
to fail is for the suite's checks to say, so a failure of the hub client is only printed.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

import aiohttp
import orjson

from agentlog.catalog.config import is_loopback
from agentlog.log.location import Location
from agentlog.outbound.calls import CallFailed, NotAuthorized
from tests.support.servers import Served, offering

APP, HUB = "acme-server", "suite"
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = orjson.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def stay_on_loopback(event: str, arguments: tuple) -> None:
    """Some scenarios name hosts outside, which a correct client never contacts. A wrong one ends here."""
    if event == "socket.getaddrinfo" and not is_loopback(arguments[0]):
        print(f"the client tried to reach {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(1)


async def authorize(server: Served) -> None:
    (grant,) = server.engine.hubs.grants_of(server.engine.catalog.apps[APP])
    async with (
        aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser,
        browser.post(grant["authorizationUrl"]) as page,
    ):
        if not page.ok:
            raise CallFailed(f"the authorization ended with {page.status}")


async def use_tools(server: Served) -> None:
    hubs = server.engine.hubs
    tools = await hubs.list_tools(HUB, APP)
    arguments = {
        "add_numbers": {"a": 2, "b": 3},
        "json_schema_echo": {"schema": tools.get("json_schema_2020_12_tool", {}).get("inputSchema")},
    }
    calls = CONTEXT.get("toolCalls") or [{"name": name, "arguments": arguments.get(name, {})} for name in tools]
    for call in calls:
        try:
            async with hubs.grants.linked(APP, HUB) as link:
                await hubs.client.call(link, call["name"], call["arguments"])
        except CallFailed as error:
            print(error)


async def main(url: str, folder: Path) -> None:
    oauth = SCENARIO.startswith("auth/")
    registration = {name: CONTEXT[name] for name in ("client_id", "client_secret") if name in CONTEXT}
    hub = {"id": HUB, "url": url, "auth": "oauth" if oauth else "none", "timeout": 20, **registration}
    skill = {"id": "tools", "published": oauth, "tools": [{"hub": HUB, "name": "test-tool"}]}
    config = offering({"name": "bot", "kind": "echo", "skills": ["tools"]}, hubs=[hub], skills=[skill])
    async with aiohttp.ClientSession() as http:
        server = await Served(http, Location(folder)).start(config)
        try:
            for _ in range(3):
                try:
                    if oauth:
                        await authorize(server)
                    return await use_tools(server)
                except NotAuthorized:
                    print("the hub wants authorization again")
        except CallFailed as error:
            print(error)
        finally:
            await server.stop()


sys.addaudithook(stay_on_loopback)
with tempfile.TemporaryDirectory() as data_dir:
    asyncio.run(main(sys.argv[1], Path(data_dir)))
