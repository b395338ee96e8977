"""Reading and changing catalog entries. The admin API and the console both do so through this."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from agentlog.catalog.draft import Draft
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.sealing import SIGN_IN_SECRETS, concealed
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json
from agentlog.runtime.runtime import Runtime
from agentlog.web.wire import HttpError

T = TypeVar("T")


class Entries:
    """JSON is read strictly. A form has only text, which is converted."""

    def __init__(self, runtime: Runtime, *, strict: bool = False) -> None:
        self._runtime, self._catalog, self._strict = runtime, runtime.catalog, strict

    def all(self, kind: str) -> list[Json]:
        return [self.one(kind, entry_id) for entry_id in self._catalog.entries[kind]]

    def one(self, kind: str, key: str) -> Json:
        """By id or, for an agent or team, by name."""
        entry = self.find(kind, key)
        shown = concealed(entry.model_dump(mode="json"))
        if kind == "skills":
            latest = self._catalog.published.get(entry.id)
            shown["version"] = latest.version if latest else None
        return shown

    def find(self, kind: str, key: str) -> Any:
        entries, named = self._catalog.entries[kind], self._catalog.named.get(key)
        if key not in entries and not (named and entries.get(named.id) is named):
            raise HttpError(404, "not found")
        return entries.get(key, named)

    async def create(self, actor: str, kind: str, given: Any) -> Json:
        """A new app comes back with its secret, and a new person with their token. Neither is ever shown again."""
        fields, own = _mapping(given), SIGN_IN_SECRETS.get(kind)
        if own and fields.get(own) is None:
            fields = fields | {own: _new_secret(kind)}
        entry_id = await self._change_entry(actor, kind, lambda draft: draft.create(kind, fields, strict=self._strict))
        created = self.one(kind, entry_id)
        return created | {own: fields[own].strip()} if own else created

    async def update(self, actor: str, kind: str, key: str, given: Any) -> Json:
        """Fields that are sent back as they were shown count as not sent, so an entry can be read, edited and sent."""
        entry_id, fields = self.find(kind, key).id, _mapping(given)

        def edit(draft: Draft) -> None:
            shown = self.one(kind, entry_id)
            if fields.get("kind", shown.get("kind")) != shown.get("kind"):
                shown = {}  # a new kind keeps nothing of the old one but what is sent
            changes = {name: value for name, value in fields.items() if not _same(value, shown.get(name, ...))}
            if list(fields) == ["enabled"]:  # on its own it is a decision, even about an entry that left its file
                changes = fields
            draft.update(kind, entry_id, changes, strict=self._strict)

        await self._change_entry(actor, kind, edit)
        return self.one(kind, entry_id)

    async def reset_secret(self, actor: str, app_id: str, overlap_seconds: float = 0) -> Json:
        self.find("apps", app_id)
        secret, until = _new_secret("apps"), now() + round(overlap_seconds * SECOND) if overlap_seconds else None
        await self._change(actor, lambda draft: draft.replace_secret(app_id, secret, until))
        return self.one("apps", app_id) | {"secret": secret}

    async def reset_token(self, actor: str, name: str) -> Json:
        token = _new_secret("people")
        return await self.update(actor, "people", name, {"token": token}) | {"token": token}

    async def publish(self, actor: str, skill_id: str) -> Json:
        self.find("skills", skill_id)
        await self._change_entry(actor, "skills", lambda draft: draft.publish(skill_id))
        return self.one("skills", skill_id)

    async def restore(self, actor: str, kind: str, key: str, definition: Json) -> Json:
        """Bring back an earlier version's fields. Its secrets are gone, and being enabled is a decision of its own."""
        fields = {name: value for name, value in definition.items() if name not in ("enabled", "stored_secrets")}
        if kind != "skills":
            return await self.update(actor, kind, key, fields)

        def edit(draft: Draft) -> None:
            draft.update(kind, key, fields)
            draft.publish(key)

        await self._change_entry(actor, kind, edit)
        return self.one(kind, key)

    async def assign(self, actor: str, company_id: str, name: str) -> None:
        def edit(draft: Draft) -> None:
            assigned = self._catalog.companies[company_id].agents
            draft.update("companies", company_id, {"agents": list(dict.fromkeys([*assigned, name]))})

        await self._change(actor, edit)

    async def revoke(self, actor: str, app_id: str, hub_id: str) -> None:
        app, hub = self.find("apps", app_id), self.find("hubs", hub_id)
        await asyncio.shield(self._runtime.hubs.revoke(app.id, hub.id, actor))

    async def _change(self, actor: str, edit: Callable[[Draft], T]) -> T:
        return await asyncio.shield(self._catalog.change(actor, edit))

    async def _change_entry(self, actor: str, kind: str, edit: Callable[[Draft], T]) -> T:
        """A change that would publish a skill is tried on a scratch draft first, to ask its hubs about its tools."""
        if kind == "skills":
            await self._catalog.catch_up()
            edit(trial := self._catalog.draft(actor))
            for skill in trial.skills_published():
                if problems := await self._runtime.hubs.unlisted(skill.tools):
                    raise Invalid(problems)
        return await self._change(actor, edit)


def _same(one: object, other: object) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _new_secret(kind: str) -> str:
    return f"{'alp' if kind == 'people' else 'als'}_{secrets.token_urlsafe(32)}"


def _mapping(given: Any) -> Json:
    if not isinstance(given, dict):
        raise Invalid([Problem((), "the body must be a JSON object")])
    return given
