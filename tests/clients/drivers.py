"""Each partner client behind the same three methods: `names`, `call` and `cancel`."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import orjson

from agentlog.client import CallFailed, Client
from tests.support.partner import basic, stock_client, tool
from tests.support.programs import need

HERE = Path(__file__).parent
APP, SECRET = "acme-server", "acme-server-secret"


def node():
    """The one that `npm install` puts beside the packages, so that it also shows that they are there."""
    return need("node", str(HERE / "node_modules" / ".bin"))


class Lost(Exception):
    """The client gave the call up."""


class Ours:
    version = None

    def __init__(self, client):
        self._client = client

    async def names(self):
        return [agent.name for agent in await self._client.agents()]

    async def call(self, agent, message, request_id, heard):
        self._cancel = asyncio.Event()
        options = {"on_progress": lambda news: heard.append(news.text or news.status), "cancel": self._cancel}
        try:
            return (await self._client.call(agent, message, request_id=request_id, **options)).content
        except CallFailed as failure:
            return failure.result.content

    def cancel(self):
        self._cancel.set()


class Python:
    def __init__(self, client):
        self._client, self.version = client, client.protocol_version

    async def names(self):
        return [listed.title for listed in (await self._client.list_tools()).tools]

    async def call(self, agent, message, request_id, heard):
        from anyio import CancelScope
        from mcp import MCPError

        async def progress(value, total, text):
            heard.append(text)

        arguments = {"requestId": request_id, "message": message}
        with CancelScope() as self._scope:
            try:
                return (
                    await self._client.call_tool(tool(agent), arguments, progress_callback=progress)
                ).structured_content
            except MCPError as error:
                raise Lost(error) from None
        raise Lost("cancelled")

    def cancel(self):
        self._scope.cancel()


class TypeScript:
    def __init__(self, process):
        self._process = process

    async def reply(self, heard=None):
        while "progress" in (reply := orjson.loads(await self._process.stdout.readline())):
            heard.append(reply["progress"])
        if "error" in reply:
            raise Lost(reply["error"])
        return reply["value"]

    def _order(self, **order):
        self._process.stdin.write(orjson.dumps(order) + b"\n")

    async def names(self):
        self._order()
        return [listed["title"] for listed in (await self.reply())["tools"]]

    async def call(self, agent, message, request_id, heard):
        self._order(call={"name": tool(agent), "arguments": {"requestId": request_id, "message": message}})
        return (await self.reply(heard))["structuredContent"]

    def cancel(self):
        self._order(cancel=True)


@asynccontextmanager
async def ours(url, path):
    async with Client(url + path, APP, SECRET) as client:
        yield Ours(client)


@asynccontextmanager
async def python(url, path):
    async with stock_client(url, path=path) as client:
        yield Python(client)


def typescript(package, *mode):
    @asynccontextmanager
    async def connect(url, path):
        command, pipe = (
            [node(), HERE / "stock.mjs", package, url + path, basic(APP, SECRET), *mode],
            asyncio.subprocess.PIPE,
        )
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        try:
            driver = TypeScript(process)
            driver.version = await driver.reply()
            yield driver
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    return connect
