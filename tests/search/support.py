from agentlog.client import Client
from tests.support.admin import TOKENS
from tests.support.servers import offering

ADMIN = ("--token", "admin-token")


async def start(serve, *agents, **sections):
    """`acme-server` and `acme-shop` are of one company, and `rival-server` of another."""
    config = offering(*agents, **sections)
    config["apps"].append({"id": "acme-shop", "company": "acme", "secret": "acme-shop-secret"})
    return await serve(config, tokens=TOKENS)


async def call(server, text="hi", app="acme-server", after=None, **options):
    async with Client(server.url, app, f"{app}-secret") as client:
        return await client.call("echo", text, conversation_id=after and after.conversation_id, **options)


async def kept(server):
    return {run.id for run in await server.runs() if not run.erased}
