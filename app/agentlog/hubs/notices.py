"""Telling apps that a grant has changed. An attempt is claimed on the record first, so one node makes it."""

import logging
from functools import partial

import orjson

from agentlog.background import Background
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import App
from agentlog.catalog.fields import origin
from agentlog.catalog.grants import Notice
from agentlog.hubs.grants import ACTOR
from agentlog.log.event import iso, now
from agentlog.log.events.hubs import NOTICE_ATTEMPTED, NOTICE_DELIVERED, OfNotice
from agentlog.log.keys import Keys
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.http import Http
from agentlog.outbound.webhooks import as_secret, send_notice

logger = logging.getLogger(__name__)


def _about(notice: Notice) -> OfNotice:
    return OfNotice(actor=ACTOR, kind="apps", id=notice.change.envelope["id"], notice=notice.change.seq)


class Notices:
    def __init__(self, catalog: Catalog, keys: Keys, http: Http, background: Background) -> None:
        self._catalog, self._keys, self._http, self._background = catalog, keys, http, background

    def default_secret(self, app: App) -> str:
        return as_secret(self._keys.derive(f"notices {app.id} {origin(app.callback_url)}"))

    async def send_due(self) -> None:
        if self._due():
            for notice in await self._catalog.change(ACTOR, self._claim):
                self._background.spawn(self._send(notice))

    def _due(self) -> list[Notice]:
        return [notice for notice in self._catalog.grants.owed.values() if notice.due <= now()]

    def _claim(self, draft: Draft) -> list[Notice]:
        due = self._due()
        for notice in due:
            draft.add(NOTICE_ATTEMPTED, _about(notice), {})
        return due

    async def _send(self, notice: Notice) -> None:
        event, change, catalog = notice.change, notice.change.envelope, self._catalog
        app, expires_at = catalog.apps[change["id"]], change.get("expires_at")
        data = {
            "appId": app.id,
            "mcpHubId": change["hub"],
            "status": change["status"],
            "reason": change["reason"],
            "expiresAt": None if expires_at is None else iso(expires_at),
        }
        body = orjson.dumps({"type": "authorization.changed", "timestamp": iso(event.at), "data": data})
        secret = await catalog.vault.get(app.callback_secret) if app.callback_secret else self.default_secret(app)
        try:
            if not (app.callback_url and secret):
                raise CallFailed("its callback has been withdrawn")
            session = self._http.session(app.trusted)
            await send_notice(session, app.callback_url, secret, f"msg_{event.hash.hex()[:32]}", body)
        except CallFailed as error:
            logger.warning("a notice did not reach app %s: %s", app.id, error)
        else:
            await catalog.change(ACTOR, partial(Draft.add, type=NOTICE_DELIVERED, envelope=_about(notice), payload={}))
