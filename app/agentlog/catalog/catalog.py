"""The live catalog: it follows its stream, and records changes to it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from hmac import compare_digest
from typing import TypeVar

from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import App, Coordinator
from agentlog.catalog.sealing import Sealer, app_secret_digest, vault_names
from agentlog.catalog.state import CatalogState
from agentlog.errors import Unavailable
from agentlog.log.appender import Conflict
from agentlog.log.event import AnyEvent, now
from agentlog.log.events import Json
from agentlog.log.events.catalog import CATALOG
from agentlog.log.holds import extend_holds
from agentlog.log.keys import Keys
from agentlog.log.store import Store
from agentlog.log.vault import Vault
from agentlog.placeholders import is_placeholder

T = TypeVar("T")


async def read_catalog(store: Store, until: int | None = None) -> CatalogState:
    """The catalog as it stands, or as it stood after the event with that `seq`. It needs no master key."""
    state = CatalogState(Coordinator())
    async for event in store.events(CATALOG):
        if until is None or event.seq <= until:
            state.fold(event)
    return state


class Catalog(CatalogState):
    def __init__(self, store: Store, keys: Keys, defaults: Coordinator) -> None:
        super().__init__(defaults)
        self.vault = Vault(store, keys)
        self.listeners: list[Callable[[], None]] = []  # called after every change
        self.store, self.keys = store, keys
        self._changing = asyncio.Lock()

    def authenticate(self, app_id: str, secret: str) -> App | None:
        app = None if is_placeholder(secret) else self.apps.get(app_id)  # an earlier release may have stored one
        expected = app.secret if app and app.secret else "-" * 32  # so that an unknown app takes as long to refuse
        given = app_secret_digest(self.keys, app_id, secret)
        if compare_digest(given, expected):
            return app
        replaced, until = self.old_secrets.get(app_id, (expected, 0))
        return app if compare_digest(given, replaced) and now() < until else None

    def draft(self, actor: str) -> Draft:
        return Draft(self, Sealer(self.keys, self.vault), actor)

    def still_allowed(self, app: App) -> Callable[[], bool]:
        """A test of whether the app has been revoked since now."""
        epoch = self.epoch(app)
        return lambda: self.epoch(app) == epoch

    async def change(self, actor: str, edit: Callable[[Draft], T]) -> T:
        """Record what `edit` does to a draft. It is called again if another node changes the catalog first."""
        async with self._changing:
            while True:
                await self.catch_up()
                draft = self.draft(actor)
                result = edit(draft)
                draft.check()
                try:
                    await self._record(draft)
                except Conflict:
                    continue
                return result

    async def catch_up(self) -> None:
        self._advance([event async for event in self.store.events(CATALOG, self.seq)])

    async def keep_current(self) -> None:
        while True:
            first = await anext(self.store.follow(CATALOG, self.seq))
            if first.seq > self.seq:  # another node's change, which may have more events
                with suppress(Unavailable):
                    await self.catch_up()

    def _advance(self, events: list[AnyEvent]) -> None:
        """Give it whole changes only. Halfway through a renaming, companies are not assigned the renamed agent."""
        seq_before = self.seq
        for event in events:
            if event.seq == self.seq + 1:
                self.fold(event)
        if self.seq != seq_before:
            for listener in self.listeners:
                listener()

    async def _record(self, draft: Draft) -> None:
        appender = self.store.appender(CATALOG, self.head)
        old = set().union(*(vault_names(self.fields[kind].get(entry_id, {})) for kind, entry_id in draft.changed))
        new = set().union(*(vault_names(draft.fields[kind][entry_id]) for kind, entry_id in draft.changed))
        new_apps = {app.id: app.company for app in draft.entries["apps"].values() if app.id not in self.apps}
        if removed := old - new:
            removed -= _vault_names_in(draft.fields)  # entries of two kinds may have the same id, and the same secret
        async with self.vault.changing(CATALOG, new - old, removed):
            for kind, entry_id in draft.changed:
                await draft.sealer.store(draft.fields[kind][entry_id])
            await extend_holds(self.store, self.keys, new_apps)  # first, so that no run of theirs is ever without them
            events = [appender.append(*event) for event in draft.events]
            await appender.durable()
            self._advance(events)
            self.use_defaults(draft.defaults)

    async def secret_names(self) -> set[str]:
        """Those in the vault that the catalog names: its entries' secrets, and the tokens of grants."""
        await self.catch_up()
        tokens = {grant.token for grant in self.grants.all.values() if grant.token}
        return tokens | _vault_names_in(self.fields)


def _vault_names_in(entries: dict[str, dict[str, Json]]) -> set[str]:
    return {name for of_kind in entries.values() for fields in of_kind.values() for name in vault_names(fields)}
