"""Pinning the shapes of a skill's tools, and recording drift when a hub later lists them otherwise."""

import asyncio
from collections.abc import Mapping

from agentlog import limits
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.draft import Draft
from agentlog.catalog.entries import SkillVersion
from agentlog.catalog.pins import OVERSIZED, HubView, Shape, changed
from agentlog.catalog.problems import suggestion
from agentlog.hubs.client import HubClient
from agentlog.hubs.grants import ACTOR, HubGrants, Link
from agentlog.log.event import now
from agentlog.log.events.hubs import TOOLS_DRIFTED, TOOLS_PINNED, Pinning, Shapes
from agentlog.outbound.calls import CallFailed


def _envelope(skill_id: str, view: HubView) -> Pinning:
    return Pinning(actor=ACTOR, kind="skills", id=skill_id, hub=view.hub, app=view.app)


class Pinner:
    """Its methods raise `CallFailed` or `NotAuthorized`."""

    def __init__(self, catalog: Catalog, grants: HubGrants, client: HubClient) -> None:
        self._catalog, self._grants, self._client = catalog, grants, client

    def pinned(self, skill: SkillVersion, view: HubView) -> dict[str, Shape] | None:
        return self._catalog.pins.shapes[skill.id].get(view) if self._is_latest(skill) else None

    def unpinned(self, skill: SkillVersion) -> list[HubView]:
        """The views of its hubs that could be pinned now, and are not."""
        catalog, views = self._catalog, []
        for hub_id in filter(catalog.usable, skill.hubs):
            hub = catalog.hubs[hub_id]
            apps = [app for app, granted in catalog.grants.all if granted == hub_id] if hub.auth == "oauth" else [""]
            views += [HubView(hub_id, app) for app in apps if self._grants.status(app, hub) == "ACTIVE"]
        return [view for view in views if self.pinned(skill, view) is None]

    async def pin(self, skill: SkillVersion, hub_id: str, app_id: str) -> dict[str, Shape]:
        """The shapes of the skill's tools at one hub: as they were pinned, or as they are pinned now."""
        async with self._grants.linked(app_id, hub_id) as link:
            view = HubView.of(link.hub, app_id)
            if pinned := self.pinned(skill, view):
                return pinned
            listing = await self.list_afresh(link)
        names = [tool.name for tool in skill.tools if tool.hub == hub_id]
        for name in names:  # in a thread, because checking a large schema takes seconds
            if problem := await asyncio.to_thread(tool_problem, hub_id, name, listing):
                raise CallFailed(problem)
        shapes = {name: listing[name] for name in names}

        def edit(draft: Draft) -> None:
            if self._is_latest(skill) and self.pinned(skill, view) is None:
                draft.add(TOOLS_PINNED, _envelope(skill.id, view), Shapes(tools=dict(shapes)))

        await self._catalog.change(ACTOR, edit)
        return self.pinned(skill, view) or shapes

    async def changes(self, link: Link, shapes: Mapping[str, Shape], since: int) -> list[str]:
        """The names of the tools that have changed. A difference in the cached listing is confirmed by a fresh one."""
        if not changed(shapes, await self._client.list_tools(link, since)):
            return []
        return list(changed(shapes, await self.list_afresh(link)))

    async def list_afresh(self, link: Link) -> dict[str, Shape]:
        """List the hub's tools afresh, and record the drift of every skill that was pinned before."""
        pins, view = self._catalog.pins, HubView.of(link.hub, link.app)
        before = {skill_id: views[view] for skill_id, views in pins.shapes.items() if view in views}
        listing = await self._client.list_tools(link, now())
        changes = {skill_id: changed(shapes, listing) for skill_id, shapes in before.items()}
        drifted = {skill_id: tools for skill_id, tools in changes.items() if tools}

        def edit(draft: Draft) -> None:
            for skill_id, tools in drifted.items():
                republished = pins.shapes[skill_id].get(view) is not before[skill_id]
                if not republished and view not in pins.drift[skill_id]:
                    draft.add(TOOLS_DRIFTED, _envelope(skill_id, view), Shapes(tools=tools))

        if drifted:
            await self._catalog.change(ACTOR, edit)
        return listing

    def has_drifted(self, skill: SkillVersion, app_id: str) -> bool:
        return self._is_latest(skill) and self._catalog.pins.drifted(skill.id, app_id)

    def _is_latest(self, skill: SkillVersion) -> bool:
        return self._catalog.published.get(skill.id) == skill


def not_listed(hub_id: str, name: str, listing: Mapping[str, Shape]) -> str:
    return f"hub {hub_id!r} lists no tool {name!r}{suggestion(name, listing)}"


def tool_problem(hub_id: str, name: str, listing: Mapping[str, Shape]) -> str | None:
    """Why the tool cannot be pinned, if it cannot."""
    from agentlog.hubs.schemas import schema_problem

    if name not in listing:
        return not_listed(hub_id, name, listing)
    if listing[name] == OVERSIZED:
        size = f"{limits.TOOL_SHAPE_BYTES} bytes or {limits.TOOL_SHAPE_DEPTH} levels"
        return f"tool {name!r} of hub {hub_id!r} takes over {size} to describe"
    if problem := schema_problem(listing[name]["inputSchema"]):
        return f"tool {name!r} of hub {hub_id!r} has an input schema that is not valid: {problem}"
    return None
