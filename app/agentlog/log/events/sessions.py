"""The events of sessions: of MCP, of the team API and of the console."""

from typing import Literal, TypedDict

from agentlog.log.event import EventType
from agentlog.log.events import Actor, Json, Nothing

# Streams `mcp-session/{id}`. Each event repeats the facts, so the last one tells all.


class McpSessionFacts(TypedDict):
    app: str
    protocol: str
    epoch: int  # the app's, when it opened; see `CatalogState.epoch`


MCP_SESSION_OPENED = EventType[McpSessionFacts, Nothing]("mcp-session.opened")
MCP_SESSION_USED = EventType[McpSessionFacts, Nothing]("mcp-session.used")  # at most hourly
MCP_SESSION_CLOSED = EventType[McpSessionFacts, Nothing]("mcp-session.closed")


SESSION_STREAMS = "session/"  # how the streams of the team API's sessions begin


class OfConversation(TypedDict):
    conversation: str


class SessionName(TypedDict):
    session_id: str


class Agents(TypedDict):
    agents: list[Json]


class Closing(TypedDict):
    reason: Literal["deleted", "expired", "evicted"]


SESSION_OPENED = EventType[OfConversation, SessionName]("session.opened")
SESSION_EXTENDED = EventType[Actor, Agents]("session.extended")
SESSION_CLOSED = EventType[Closing, Nothing]("session.closed")


# Streams `console-session/{id}`.
CONSOLE_SESSION_CLOSED = EventType[Actor, Nothing]("console-session.closed")
