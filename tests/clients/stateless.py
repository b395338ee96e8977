"""A partner that speaks MCP 2026-07-28 by hand."""

from agentlog.protocol import V2_PATH
from tests.support.partner import Partner
from tests.support.waiting import until

PREFIX = "io.modelcontextprotocol/"


class Stateless(Partner):
    def __init__(self, server, app="acme-server", *, tasks=False, **options):
        super().__init__(server.http, server.url, app, path=V2_PATH, **options)
        self.headers["MCP-Protocol-Version"] = "2026-07-28"
        self.meta = {
            PREFIX + "protocolVersion": "2026-07-28",
            PREFIX + "clientCapabilities": {"extensions": {PREFIX + "tasks": {}}} if tasks else {},
        }

    def message(self, method, params=None, rpc_id=None):
        params = params or {}
        return super().message(method, params | {"_meta": params.get("_meta", {}) | self.meta}, rpc_id)

    def post(self, message, headers=None):
        params = message.get("params", {})
        mirrored = {"Mcp-Method": message.get("method"), "Mcp-Name": params.get("name") or params.get("taskId")}
        return super().post(message, mirrored | (headers or {}))

    async def ask(self, method, headers=None, **params):
        """The status and the body."""
        async with self.post(self.message(method, params), headers) as response:
            return response.status, await response.json()

    async def task(self, *args, **options):
        async with self.start(*args, **options) as response:
            return (await response.json())["result"]

    async def get(self, task):
        return (await self.ask("tasks/get", taskId=task["taskId"]))[1]["result"]

    async def finished(self, task):
        async def over():
            polled = await self.get(task)
            return polled["status"] != "working" and polled

        return await until(over)
