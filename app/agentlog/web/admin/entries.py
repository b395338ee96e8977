"""Reading and changing catalog entries. The admin API and the console both do so through this."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from agentlog.audit.versions import Version
from agentlog.catalog.catalog import read_catalog
from agentlog.catalog.draft import Draft
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.renaming import callees, new_names, with_names
from agentlog.catalog.sealing import SIGN_IN_SECRETS, concealed
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json
from agentlog.log.versions import version_events
from agentlog.runtime.runtime import Runtime
from agentlog.web.wire import HttpError

T = TypeVar("T")


class Entries:
    """JSON is read strictly. A form has only text, which is converted.

    `review` sees each valid change just before it is recorded, and stops it by raising.
    """

    def __init__(
        self, runtime: Runtime, *, strict: bool = False, review: Callable[[Draft], None] | None = None
    ) -> None:
        self._runtime, self._catalog, self._strict, self._review = runtime, runtime.catalog, strict, review

    def all(self, kind: str, *, archived: bool = False) -> list[Json]:
        return [self.one(kind, entry.id) for entry in self._catalog.listed(kind, archived=archived)]

    def one(self, kind: str, key: str) -> Json:
        """By id or, for an agent or team, by name."""
        entry = self.find(kind, key)
        shown = concealed(entry.model_dump(mode="json"))
        if kind == "skills":
            latest = self._catalog.published.get(entry.id)
            shown["version"] = latest.version if latest else None
        return shown | {"archived": True} if (kind, entry.id) in self._catalog.archived else shown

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
                shown = {"archived": shown.get("archived")}  # a new kind keeps nothing of the old one but what is sent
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

    async def publish(self, actor: str, skill_id: str, changes: Json | None = None) -> Json:
        """With `changes` to its draft, which are made only if it can then be published."""
        self.find("skills", skill_id)

        def edit(draft: Draft) -> None:
            draft.update("skills", skill_id, changes or {})
            draft.publish(skill_id)

        await self._change_entry(actor, "skills", edit)
        return self.one("skills", skill_id)

    async def accept_drift(self, actor: str, skill_id: str) -> Json:
        self.find("skills", skill_id)
        await self._change_entry(actor, "skills", lambda draft: draft.accept_drift(skill_id))
        return self.one("skills", skill_id)

    async def archive(self, actor: str, kind: str, key: str) -> Json:
        entry_id = self.find(kind, key).id
        await self._change(actor, lambda draft: draft.archive(kind, entry_id))
        return self.one(kind, entry_id)

    async def unarchive(self, actor: str, kind: str, key: str) -> Json:
        entry_id = self.find(kind, key).id
        await self._change(actor, lambda draft: draft.unarchive(kind, entry_id))
        return self.one(kind, entry_id)

    async def restore(self, actor: str, kind: str, key: str, version: Version) -> Json:
        """Bring back an earlier version's fields. Its secrets are gone, and its name and being enabled stay."""
        kept = ("name", "enabled", "stored_secrets")
        fields = {name: value for name, value in version.definition.items() if name not in kept}
        if kind == "teams":
            fields = with_names(kind, fields, await self._renamed_since(kind, fields["id"], version))
        return await (self.publish(actor, key, fields) if kind == "skills" else self.update(actor, kind, key, fields))

    async def _renamed_since(self, kind: str, entry_id: str, version: Version) -> dict[str, str]:
        """Today's names of agents and teams, by those that they had when this version of an entry was made."""
        store = self._runtime.store
        made = (await version_events(store, entry_id, kind))[version.version - 1]
        then = await read_catalog(store, until=made.seq)
        return new_names(callees(then.fields), callees(self._catalog.fields))

    async def assign(self, actor: str, company_id: str, name: str) -> None:
        def edit(draft: Draft) -> None:
            assigned = self._catalog.companies[company_id].agents
            draft.update("companies", company_id, {"agents": list(dict.fromkeys([*assigned, name]))})

        await self._change(actor, edit)

    async def revoke(self, actor: str, app_id: str, hub_id: str) -> None:
        app, hub = self.find("apps", app_id), self.find("hubs", hub_id)
        await asyncio.shield(self._runtime.hubs.revoke(app.id, hub.id, actor))

    async def _change(self, actor: str, edit: Callable[[Draft], T]) -> T:
        def reviewed(draft: Draft) -> T:
            result = edit(draft)
            if self._review:
                draft.check()
                self._review(draft)
            return result

        return await asyncio.shield(self._catalog.change(actor, reviewed))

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
