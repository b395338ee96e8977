"""A LangGraph graph, with plain functions as its tools. The lines that adopt agentlog are marked."""

import os

import shop
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import agentlog  # adopted


@agentlog.step(risk="read")  # adopted
def look(order: str) -> str:
    """Look an order up."""
    return shop.look(order)


@agentlog.step  # adopted
def refund(order: str) -> str:
    """Refund an order."""
    return shop.refund(order)


model = ChatOpenAI(
    model=shop.MODEL,
    api_key=os.environ.get("OPENAI_API_KEY", "unset"),  # a replay needs none
    use_responses_api=False,
    http_async_client=agentlog.http_client(),  # adopted
).bind_tools([look, refund])


async def think(state: MessagesState) -> dict:
    return {"messages": [await model.ainvoke([("system", shop.INSTRUCTIONS), *state["messages"]])]}


builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([look, refund]))
graph = (
    builder.add_edge(START, "think")
    .add_conditional_edges("think", tools_condition)
    .add_edge("tools", "think")
    .compile()
)


async def handle(run: agentlog.Run) -> str:  # adopted
    state = await graph.ainvoke({"messages": [*run.history, ("user", run.message)]})  # adopted
    return state["messages"][-1].content
