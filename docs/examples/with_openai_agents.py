"""An agent of the OpenAI Agents SDK, streamed. The lines that adopt agentlog are marked."""

import os

import shop
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import agentlog  # adopted

set_tracing_disabled(True)  # adopted: its traces would leave the process outside any step
client = AsyncOpenAI(
    api_key=os.environ.get("OPENAI_API_KEY", "unset"),  # a replay needs none
    http_client=agentlog.http_client(),  # adopted
)


@function_tool
@agentlog.step(risk="read")  # adopted
async def look(order: str) -> str:
    """Look an order up."""
    return shop.look(order)


@function_tool
@agentlog.step  # adopted
async def refund(order: str) -> str:
    """Refund an order."""
    return shop.refund(order)


model = OpenAIChatCompletionsModel(shop.MODEL, client)
agent = Agent("desk", instructions=shop.INSTRUCTIONS, model=model, tools=[look, refund])


async def handle(run: agentlog.Run) -> None:  # adopted
    result = Runner.run_streamed(agent, run.message)  # adopted
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            run.say(event.data.delta)  # adopted: with no `return`, this is the answer
