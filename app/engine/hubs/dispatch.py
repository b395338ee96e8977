"""What the steps of a tool loop do when they really act. Each check is made at the last moment."""

from collections.abc import Mapping

from app.catalog.catalog import Catalog
from app.catalog.entries import SkillVersion
from app.catalog.pins import View
from app.engine.hubs.grants import Granting
from app.engine.hubs.pinning import Pinner
from app.engine.hubs.target import Target
from app.engine.journal import Journal
from app.errors import Code
from app.log.events import Json
from app.outbound.calls import CallFailed, Reply
from app.outbound.hubs import Link
from app.outbound.hubs.client import HubClient


def _app_of(journal: Journal) -> str:
    admission: Mapping[str, object] = journal.record.accepted.envelope
    return str(admission.get("on_behalf", admission["owner"]))  # a fork acts for its parent's app


class Dispatcher:
    """Its methods raise `CallFailed` or `NotAuthorized`."""

    def __init__(self, catalog: Catalog, grants: Granting, pinner: Pinner, client: HubClient) -> None:
        self._catalog, self._grants, self._pinner, self._client = catalog, grants, pinner, client

    async def pinned_tools(self, journal: Journal, skill: SkillVersion) -> Reply:
        hub_ids = dict.fromkeys(tool.hub for tool in skill.tools)
        shapes = {hub_id: await self._pinner.pin(skill, hub_id, _app_of(journal)) for hub_id in hub_ids}
        return Reply(
            "", {"tools": [{"hub": t.hub, "name": t.name, "shape": shapes[t.hub][t.name]} for t in skill.tools]}
        )

    def has_pins(self, journal: Journal, skill: SkillVersion) -> bool:
        """Whether `pinned_tools` can do without asking a hub."""
        hubs = (self._catalog.hubs.get(tool.hub) for tool in skill.tools)
        return all(hub and self._pinner.pinned(skill, View.of(hub, _app_of(journal))) for hub in hubs)

    def has_listing(self, journal: Journal, target: Target) -> bool:
        """Whether the target can be checked without asking its hub."""
        return self._client.listed_since(_app_of(journal), target.hub, journal.record.accepted.at)

    async def check(self, journal: Journal, target: Target) -> Reply:
        async with self._grants.linked(_app_of(journal), target.hub) as link:
            await self._clear(journal, target, link)
        return Reply("")

    async def call(self, journal: Journal, target: Target, arguments: Json) -> Reply:
        async with self._grants.linked(_app_of(journal), target.hub) as link:
            await self._clear(journal, target, link)
            return await self._client.call(link, target.name, arguments)

    async def _clear(self, journal: Journal, target: Target, link: Link) -> None:
        """The listing is younger than the run, so no change made before a call was accepted is missed."""
        changed = await self._pinner.changes(link, target.shapes, journal.record.accepted.at)
        if changed or any(self._pinner.has_drifted(skill, link.app) for skill in target.skills):
            tools = ", ".join(changed) or "a tool"
            detail = f"{tools} of hub {target.hub!r} changed after skill {target.skills[0].id!r} was published"
            journal.stop(Code.SKILL_DRIFTED, detail)
            raise CallFailed(detail)
        if not (self._catalog.usable(target.hub) and self._permitted(target)):
            raise CallFailed(f"tool {target.name!r} is no longer allowed")
        if journal.record.stopped:
            raise CallFailed("the run was stopped before this call was sent")

    def _permitted(self, target: Target) -> bool:
        """Some skill of the run must still give the tool, and must not since have called a read a write."""
        versions = filter(None, (self._catalog.in_force(skill.id) for skill in target.skills))
        risks = [t.risk for version in versions for t in version.tools if (t.hub, t.name) == (target.hub, target.name)]
        return bool(risks) and (target.writes or set(risks) == {"read"})
