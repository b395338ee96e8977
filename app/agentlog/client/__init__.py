"""A client for partners: one call is one execution and one answer, whatever happens to the connection."""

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
