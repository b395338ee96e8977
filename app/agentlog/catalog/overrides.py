"""What administrators have revoked, which no config file may bring back.

An entry is also disabled while it is missing from its file, so `enabled` cannot tell. This is folded from who made each
change, which stores of every format have on the record.
"""

from agentlog.catalog.sealing import SIGN_IN_SECRETS
from agentlog.log.event import Event
from agentlog.log.events import Json
from agentlog.log.events.catalog import FILE_ACTORS, Change, Fields


class Overrides:
    def __init__(self) -> None:
        self.disabled: set[tuple[str, str]] = set()  # by kind and id
        self.replaced: set[tuple[str, str, str]] = set()  # the kind, the id and the digest of a secret

    def fold(self, change: Event[Change, Fields], old: Json) -> None:
        kind, entry_id, changes = change.envelope["kind"], change.envelope["id"], change.payload["fields"]
        by_administrator = change.envelope["actor"] not in FILE_ACTORS
        if changes.get("enabled", False) is not False:
            self.disabled.discard((kind, entry_id))
        elif "enabled" in changes and by_administrator:
            self.disabled.add((kind, entry_id))
        if (name := SIGN_IN_SECRETS.get(kind, "")) in changes:
            self.replaced.discard((kind, entry_id, changes[name]))
            if by_administrator and name in old:
                self.replaced.add((kind, entry_id, old[name]))

    def without_replaced_secret(self, kind: str, fields: Json) -> Json:
        """A file's sealed entry, less its secret if an administrator has replaced that one."""
        name = SIGN_IN_SECRETS.get(kind, "")
        if (kind, fields["id"], fields.get(name)) in self.replaced:
            return {field: value for field, value in fields.items() if field != name}
        return fields
