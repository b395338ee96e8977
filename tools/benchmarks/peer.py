"""The peers: the official SDK's server with an echo tool, by itself, on DBOS, or in front of a model."""

import click
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context


def durable(database_url: str):
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "peer", "system_database_url": database_url, "log_level": "ERROR"})

    @DBOS.step()
    async def echo(message: str) -> str:
        return message

    @DBOS.workflow()
    async def run(message: str) -> str:
        return await echo(message)

    async def reply(request_id: str, message: str) -> str:
        with SetWorkflowID(request_id):
            return await run(message)

    DBOS.launch()
    return reply


def from_model(base_url: str):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=base_url, api_key="none")

    async def reply(request_id: str, message: str) -> str:
        messages = [{"role": "user", "content": message}]
        chunks = await client.chat.completions.create(model="stub", messages=messages, stream=True)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])

    return reply


async def at_once(request_id: str, message: str) -> str:
    return message


@click.command()
@click.option("--port", type=int, required=True)
@click.option("--json", "json_response", is_flag=True, help="Answer without a stream.")
@click.option("--dbos", help="The database of a DBOS workflow around each call.")
@click.option("--model", help="The base URL of a model that answers each call.")
@click.option("--tools", default=1)
def main(port: int, json_response: bool, dbos: str | None, model: str | None, tools: int) -> None:
    reply = durable(dbos) if dbos else from_model(model) if model else at_once
    server = MCPServer("peer", log_level="ERROR")

    async def agent(requestId: str, message: str, ctx: Context) -> dict[str, str]:
        await ctx.report_progress(1, message="accepted")
        return {"status": "COMPLETED", "answer": await reply(requestId, message), "requestId": requestId}

    for name in ["echo", *range(1, tools)]:
        server.tool(name=f"agent_{name}", description="Echoes the message.")(agent)
    app = server.streamable_http_app(json_response=json_response)
    uvicorn.run(app, port=port, log_level="critical", loop="uvloop", http="httptools", timeout_graceful_shutdown=1)


main()
