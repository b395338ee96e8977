"""A client for partners: one call is one execution and one answer, whatever happens to the connection."""

from app.client.client import Client
from app.client.values import (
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
