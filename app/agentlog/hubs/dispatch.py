"""What the steps of a tool loop do in a live run. Permission and drift are checked just before each call."""

from collections.abc import Callable
from typing import Any

from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import SkillVersion
from agentlog.catalog.functions import loaded_function, tool_shape
from agentlog.catalog.pins import HubView
from agentlog.errors import UserError
from agentlog.hubs.client import HubClient
from agentlog.hubs.grants import HubGrants, Link
from agentlog.hubs.pins import Pinner
from agentlog.hubs.target import Caller, Drifted, Target
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFacts, CallFailed, Reply


class Dispatcher:
    """Its methods raise `CallFailed` or `NotAuthorized`."""

    def __init__(self, catalog: Catalog, grants: HubGrants, pinner: Pinner, client: HubClient) -> None:
        self._catalog, self._grants, self._pinner, self._client = catalog, grants, pinner, client

    async def pinned_tools(self, caller: Caller, skill: SkillVersion) -> Reply:
        shapes = {hub_id: await self._pinner.pin(skill, hub_id, caller.app) for hub_id in skill.hubs}
        try:
            shapes[""] = {t.name: tool_shape(loaded_function(t.function, "tool")) for t in skill.tools if t.function}
        except UserError as error:
            raise CallFailed(str(error)) from None
        return Reply(
            "", {"tools": [{"hub": t.hub, "name": t.name, "shape": shapes[t.hub][t.name]} for t in skill.tools]}
        )

    def has_pins(self, caller: Caller, skill: SkillVersion) -> bool:
        """Whether `pinned_tools` can do without asking a hub."""
        hubs = map(self._catalog.hubs.get, skill.hubs)
        return all(hub and self._pinner.pinned(skill, HubView.of(hub, caller.app)) for hub in hubs)

    def has_listing(self, caller: Caller, target: Target) -> bool:
        """Whether the target can be checked without asking its hub."""
        hub = self._catalog.hubs.get(target.hub)
        return hub is not None and self._client.listed_since(caller.app, hub, caller.since)

    async def check(self, caller: Caller, target: Target) -> Reply:
        """Do all that `call` does before it sends."""
        async with self._grants.linked(caller.app, target.hub) as link:
            await self._require_callable(caller, target, link)
        return Reply("")

    async def call(self, caller: Caller, target: Target, arguments: Json, facts: CallFacts) -> Reply:
        meta = {
            "agentlog/runId": facts.run,
            "agentlog/appId": facts.app,
            "agentlog/companyId": self._catalog.company_of(facts.app),
            "agentlog/idempotencyKey": facts.key,
        }
        async with self._grants.linked(caller.app, target.hub) as link:
            await self._require_callable(caller, target, link)
            return await self._client.call(link, target.name, arguments, {k: v for k, v in meta.items() if v})

    def function_of(self, target: Target) -> Callable[..., Any]:
        """For a tool that has no hub."""
        if not self._permitted(target):
            raise CallFailed(f"tool {target.name!r} is no longer allowed")
        named = (t.function for skill in target.skills for t in skill.tools if t.function and t.name == target.name)
        try:
            return loaded_function(next(named), "tool")
        except UserError as error:
            raise CallFailed(str(error)) from None

    async def _require_callable(self, caller: Caller, target: Target, link: Link) -> None:
        """Compares with a listing taken after the run was accepted, so that no earlier change of a tool is missed."""
        changed = await self._pinner.changes(link, target.shapes, caller.since)
        if changed or any(self._pinner.has_drifted(skill, link.app) for skill in target.skills):
            tools = ", ".join(changed) or "a tool"
            detail = f"{tools} of hub {target.hub!r} changed after skill {target.skills[0].id!r} was published"
            raise Drifted(detail)
        if not (self._catalog.usable(target.hub) and self._permitted(target)):
            raise CallFailed(f"tool {target.name!r} is no longer allowed")
        if caller.is_stopped():
            raise CallFailed("the run was stopped before this call was sent")

    def _permitted(self, target: Target) -> bool:
        """A skill of the run that the agent still has must still give the tool, as safe to repeat as the run thinks."""
        catalog, skill_ids = self._catalog, {skill.id for skill in target.skills}
        if target.agent is not None:
            skill_ids &= set(catalog.agents[target.agent].skills)
        versions = filter(None, map(catalog.in_force, skill_ids))
        given = [t for version in versions for t in version.tools if (t.hub, t.name) == (target.hub, target.name)]
        writes = [tool for tool in given if tool.risk != "read"]
        if target.retry_safe:
            return bool(given) and all(tool.retry_safe for tool in writes)
        return bool(given) and (target.writes or not writes)
