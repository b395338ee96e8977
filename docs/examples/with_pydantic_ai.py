"""A Pydantic AI agent. The lines that adopt agentlog are marked."""

import os

import shop
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import agentlog  # adopted

provider = OpenAIProvider(
    base_url=os.environ.get("OPENAI_BASE_URL"),
    api_key=os.environ.get("OPENAI_API_KEY", "unset"),  # a replay needs none
    http_client=agentlog.http_client(),  # adopted
)
agent = Agent(OpenAIChatModel(shop.MODEL, provider=provider), instructions=shop.INSTRUCTIONS)


@agent.tool_plain
@agentlog.step(risk="read")  # adopted
async def look(order: str) -> str:
    """Look an order up."""
    return shop.look(order)


@agent.tool_plain
@agentlog.step  # adopted
async def refund(order: str) -> str:
    """Refund an order."""
    return shop.refund(order)


async def handle(run: agentlog.Run) -> str:  # adopted
    return (await agent.run(run.message)).output  # adopted
