"""Telling apps that a grant has changed. An attempt is claimed on the record first, so one node makes it."""

import logging
from functools import partial

import orjson

from app.catalog.catalog import Catalog
from app.catalog.draft import Draft
from app.catalog.entries import App
from app.catalog.fields import origin
from app.catalog.grants import Notice
from app.engine.background import Background
from app.engine.hubs.grants import ACTOR
from app.log.event import iso, now
from app.log.events.hubs import NOTICE_ATTEMPTED, NOTICE_DELIVERED, OfNotice
from app.log.keys import Keys
from app.outbound.calls import CallFailed
from app.outbound.http import Http
from app.outbound.webhooks import as_secret, send_notice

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
