"""The events of pins, grants and authorizations."""

from typing import Literal, NotRequired, TypedDict

from agentlog.log.event import EventType
from agentlog.log.events import Json, Nothing
from agentlog.log.events.catalog import Entry

# Stream `catalog`. The entry is a skill for pins, and an app for grants and notices.


class Pinning(Entry):
    hub: str
    app: str  # whose view of an OAuth hub this is; empty for any other hub


class Shapes(TypedDict):
    tools: dict[str, Json | None]  # by name; None where the hub no longer lists one


TOOLS_PINNED = EventType[Pinning, Shapes]("tools.pinned")  # for the skill's latest version
TOOLS_DRIFTED = EventType[Pinning, Shapes]("tools.drifted")

Status = Literal["MISSING", "ACTIVE", "REAUTH_REQUIRED"]
Reason = Literal["authorized", "expired", "rejected", "revoked", "moved"]


class GrantChange(Entry):
    hub: str
    status: Status
    reason: Reason
    expires_at: NotRequired[int]


class GrantTerms(TypedDict):
    token: str | None  # its name in the vault
    scopes: list[str]  # what to ask for next time, beside what the hub suggests


class OfNotice(Entry):
    notice: int  # the `seq` of the change that it reports


GRANT_CHANGED = EventType[GrantChange, GrantTerms]("grant.changed")
# The entry is a hub, which answered 401 to its own token or headers, or has taken them again since.
CREDENTIALS_REJECTED = EventType[Entry, Nothing]("credentials.rejected")
CREDENTIALS_ACCEPTED = EventType[Entry, Nothing]("credentials.accepted")
# Only format 1 wrote these two.
NOTICE_ATTEMPTED = EventType[OfNotice, Nothing]("notice.attempted")
NOTICE_DELIVERED = EventType[OfNotice, Nothing]("notice.delivered")


# Streams `authorization/{digest of the OAuth state}`: one browser's trip to a hub's provider and back.


class Trip(TypedDict):
    app: str
    hub: str
    standing: str  # what its ticket was good for; see `hubs.authorization.Tickets`


class Pending(TypedDict):
    pending: Json  # the provider's endpoints and the client's id. The trip's secrets are in the browser's cookie.


AUTHORIZATION_STARTED = EventType[Trip, Pending]("authorization.started")
AUTHORIZATION_RETURNED = EventType[Nothing, Nothing]("authorization.returned")  # so the state is used up
