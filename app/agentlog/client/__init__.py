"""A client for partners: one call is one execution and one answer, whatever happens to the connection.

It needs nothing of the server. It imports aiohttp, orjson and yarl, and of this project only `errors`, `event_stream`,
`limits`, `protocol`, `proxies` and `retry_after`, which need nothing more.
"""

from agentlog.client.client import Client
from agentlog.client.values import (
    Agent,
    AuthorizationRequired,
    CallFailed,
    ClientError,
    Progress,
    Rejected,
    Result,
    Unreachable,
)

__all__ = [
    "Agent",
    "AuthorizationRequired",
    "CallFailed",
    "Client",
    "ClientError",
    "Progress",
    "Rejected",
    "Result",
    "Unreachable",
]
