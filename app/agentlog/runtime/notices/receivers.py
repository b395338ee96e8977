"""Who is told of which events, and where."""

from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from agentlog import limits
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.config import Server
from agentlog.catalog.entries import App
from agentlog.catalog.environment import variable_value
from agentlog.catalog.fields import origin
from agentlog.log.event import SECOND, now
from agentlog.log.events.audit import CHECKPOINT_SIGNED
from agentlog.log.events.catalog import CATALOG
from agentlog.log.events.decisions import APPROVAL_REQUESTED
from agentlog.log.events.hubs import GRANT_CHANGED, NOTICE_DELIVERED
from agentlog.log.events.runs import RUN_ENDED, RUN_PAUSED
from agentlog.log.evidence import stream_rows
from agentlog.log.outbox import EventFacts, OwedNotice
from agentlog.outbound.webhooks import as_secret
from agentlog.redaction import conceal

# A receiver is an app's id, or one of these. No id has a colon.
APPROVALS, CHECKPOINTS = "operator:approvals", "operator:checkpoints"
_OPERATORS = {APPROVAL_REQUESTED.name: APPROVALS, CHECKPOINT_SIGNED.name: CHECKPOINTS}


@dataclass(frozen=True)
class Address:
    url: str
    trusted: bool
    secret: str | None = field(repr=False)


class Receivers:
    def __init__(self, catalog: Catalog, server: Callable[[], Server]) -> None:
        self._catalog, self._server = catalog, server

    def default_secret(self, app: App) -> str:
        return as_secret(self._catalog.keys.derive_lasting(f"notices {app.id} {origin(app.callback_url)}"))

    def wanted_types(self) -> list[str]:
        apps = [app for app in self._catalog.apps.values() if app.callback_url]
        types = [name for name, receiver in _OPERATORS.items() if self._operator_url(receiver)]
        types += [GRANT_CHANGED.name] if apps else []
        return types + ([RUN_ENDED.name, RUN_PAUSED.name] if any(app.notify_runs for app in apps) else [])

    def receiver_of(self, event: EventFacts) -> str | None:
        if event.type in _OPERATORS:
            return _OPERATORS[event.type]
        if event.type == GRANT_CHANGED.name:
            app = self._catalog.apps.get(orjson.loads(event.envelope)["id"])
            return app.id if app and app.callback_url else None
        app = self._catalog.apps.get(orjson.loads(event.first_envelope)["owner"])
        return app.id if app and app.callback_url and app.notify_runs and not self._catalog.barred(app) else None

    async def address(self, receiver: str) -> Address | None:
        """None if it has been withdrawn."""
        if url := self._operator_url(receiver):
            secret = variable_value(self._server().notice_secret_env)
            return Address(url, True, conceal(secret) if secret else None)
        if not ((app := self._catalog.apps.get(receiver)) and app.callback_url):
            return None
        stored = app.callback_secret
        signing = await self._catalog.vault.get(stored) if stored else self.default_secret(app)
        return Address(app.callback_url, app.trusted, signing)

    async def owed_by_format_1(self) -> list[OwedNotice]:
        """The notices that the first release was still trying. It kept its attempts in the catalog's stream."""
        owed: dict[int, OwedNotice] = {}
        oldest = now() - sum(limits.NOTICE_WAITS) * SECOND
        for row in await stream_rows(self._catalog.store, CATALOG):
            if row.type == GRANT_CHANGED.name and row.at > oldest:
                if receiver := self.receiver_of(EventFacts(row.position, row.type, row.envelope, "")):
                    owed[row.seq] = OwedNotice(row.position, receiver)
            elif row.type == NOTICE_DELIVERED.name:
                owed.pop(orjson.loads(row.envelope)["notice"], None)
        return list(owed.values())

    def _operator_url(self, receiver: str) -> str | None:
        server = self._server()
        return {APPROVALS: server.approvals_url, CHECKPOINTS: server.checkpoints_url}.get(receiver)
