"""Each app's grants at OAuth hubs."""

from dataclasses import dataclass, replace

from agentlog.log.event import AnyEvent, Event, now
from agentlog.log.events.catalog import ENTRY_CHANGED
from agentlog.log.events.hubs import (
    CREDENTIALS_ACCEPTED,
    CREDENTIALS_REJECTED,
    GRANT_CHANGED,
    GrantChange,
    GrantTerms,
    Status,
)


@dataclass(frozen=True, slots=True)
class Grant:
    recorded: Status = "MISSING"
    token: str | None = None  # its name in the vault
    expires_at: int | None = None
    scopes: tuple[str, ...] = ()
    generation: int = 0  # rises when it is given or revoked, which invalidates every earlier ticket
    moved: bool = False  # the hub's origin or `auth` has changed since it was given

    @property
    def status(self) -> Status:
        """The status now. It differs from `recorded` until an expiry or a move is put on the record."""
        if self.moved:
            return "MISSING"
        expired = self.recorded == "ACTIVE" and self.expires_at is not None and self.expires_at <= now()
        return "REAUTH_REQUIRED" if expired else self.recorded


def _changes_credentials(event: AnyEvent) -> bool:
    is_of_hub = ENTRY_CHANGED.matches(event) and event.envelope["kind"] == "hubs"
    return is_of_hub and not event.payload["fields"].keys().isdisjoint(("url", "auth", "token", "headers"))


class Grants:
    def __init__(self) -> None:
        self.all: dict[tuple[str, str], Grant] = {}  # by app and hub
        self.rejected: dict[str, int] = {}  # when each hub that refuses its own token or headers began to

    def get(self, app_id: str, hub_id: str) -> Grant:
        return self.all.get((app_id, hub_id)) or Grant()

    def fold(self, event: AnyEvent) -> None:
        if GRANT_CHANGED.matches(event):
            self._change(event)
        elif event.type == CREDENTIALS_REJECTED.name:
            self.rejected[event.envelope["id"]] = event.at
        elif event.type == CREDENTIALS_ACCEPTED.name or _changes_credentials(event):
            self.rejected.pop(event.envelope["id"], None)

    def hub_moved(self, hub_id: str) -> None:
        for key, grant in self.all.items():
            if key[1] == hub_id:
                self.all[key] = replace(grant, moved=True, scopes=())

    def _change(self, event: Event[GrantChange, GrantTerms]) -> None:
        change, terms = event.envelope, event.payload
        old = self.get(change["id"], change["hub"])
        generation = old.generation + 1 if change["reason"] in ("authorized", "revoked") else old.generation
        self.all[change["id"], change["hub"]] = Grant(
            change["status"], terms["token"], change.get("expires_at"), tuple(terms["scopes"]), generation
        )
