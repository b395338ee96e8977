"""The operations that only read. They need no lock, so a command does them itself even while a server runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agentlog.errors import UserError
from agentlog.log.keys import Keys, load_keys
from agentlog.log.location import Location
from agentlog.log.runs import RunRow
from agentlog.log.search import HasId, RunFilter, RunPage, each_run, find_runs, owners
from agentlog.log.spending import UsageQuery, UsageRow, usage_by
from agentlog.log.store import Store
from agentlog.projections.summary import RunSummary, run_summary

if TYPE_CHECKING:
    from agentlog.audit.erasure_plan import ErasurePlan, Scope
    from agentlog.catalog.state import CatalogState


class Queries:
    """Unless they are given, the master key and the catalog are loaded when first needed: a backup has no key."""

    def __init__(self, store: Store, data_dir: Path, keys: Keys | None = None, catalog: "CatalogState | None" = None):
        self.store, self._data_dir, self._keys, self._catalog = store, data_dir, keys, catalog

    async def find(
        self, only: RunFilter, limit: int, before: RunRow | None = None, *, complete: bool = True
    ) -> RunPage:
        """As `find_runs`."""
        keys, callees = await self._needs_of(only)
        return await find_runs(self.store, only, limit, before, keys=keys, callees=callees, complete=complete)

    async def each(self, only: RunFilter) -> AsyncIterator[RunRow]:
        """As `each_run`."""
        async for run in each_run(self.store, only, *await self._needs_of(only)):
            yield run

    async def _needs_of(self, only: RunFilter) -> tuple[Keys | None, dict[str, HasId] | None]:
        return await self.keys() if only.needs_keys else None, await self._callees() if only.agent else None

    async def check(self, only: RunFilter) -> None:
        """Raises `UserError` if the filter names an app, a company, an agent, a team or a skill that does not exist."""
        await self._require_known(only.owner, only.company)
        if only.agent and only.agent not in await self._callees():
            raise UserError(f"there is no agent or team {only.agent!r}")
        if only.skill and only.skill not in (await self.catalog()).skills:
            raise UserError(f"there is no skill {only.skill!r}")

    async def _callees(self) -> dict[str, HasId]:
        catalog = await self.catalog()
        return {**catalog.agents, **catalog.teams, **catalog.named}

    async def summary(self, row: RunRow, prompt_chars: int | None = None) -> RunSummary:
        """Reads only the run's first event. `prompt_chars` keeps a list of long prompts small."""
        (accepted,) = await self.store.read(row.id, limit=1)
        summary = run_summary(accepted, row)
        summary.prompt = summary.prompt and summary.prompt[:prompt_chars]
        return summary

    async def export(self, run_id: str) -> AsyncIterator[bytes]:
        """The lines of a run's export. Only what a checkpoint covers has a proof, so `sign` comes first."""
        from agentlog.audit.export import export_lines

        async for line in export_lines(self.store, await self.keys(), run_id):
            yield line

    async def export_many(self, runs: AsyncIterator[RunRow]) -> AsyncIterator[bytes]:
        """The lines of a bundle, with an export of each of these runs."""
        from agentlog.audit.bundle import bundle_lines

        async for line in bundle_lines(self.store, await self.keys(), runs):
            yield line

    async def plan_erasure(self, scope: "Scope") -> "ErasurePlan":
        from agentlog.audit.erasure_plan import plan_erasure

        await self.check(scope.checked())
        return await plan_erasure(self.store, scope, self.each)

    async def usage(self, query: UsageQuery) -> list[UsageRow]:
        """A fallback's backends go by its name. Raises `UserError` for an app or a company that does not exist."""
        await self._require_known(query.app, query.company)
        agents = (await self.catalog()).agents.values()
        return await usage_by(self.store, query, {one.id: agent.name for agent in agents for one in agent.answerers})

    async def _require_known(self, app: str | None, company: str | None) -> None:
        if app is not None and app not in await owners(self.store) and app not in (await self.catalog()).apps:
            raise UserError(f"there is no app {app!r}")
        if company is not None and company not in (await self.catalog()).companies:
            raise UserError(f"there is no company {company!r}")

    async def keys(self) -> Keys:
        if self._keys is None:
            self._keys = await load_keys(self.store, self._data_dir)
        return self._keys

    async def catalog(self) -> "CatalogState":
        if self._catalog is None:
            from agentlog.catalog.catalog import read_catalog

            self._catalog = await read_catalog(self.store)
        return self._catalog


@asynccontextmanager
async def open_queries(location: Location) -> AsyncIterator[Queries]:
    async with location.open(write=False) as store:
        yield Queries(store, location.data_dir)
