"""Listing and registering agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from aiohttp import web

from agentlog import __version__
from agentlog.catalog import demo
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.draft import Draft, Taken
from agentlog.catalog.entries import Team
from agentlog.catalog.problems import Invalid, Problem
from agentlog.catalog.rules import reached_by
from agentlog.catalog.state import CatalogState
from agentlog.engine.team.roster import agent_json, health_by_name
from agentlog.log.events import Json
from agentlog.log.teams import Health, count_runs
from agentlog.runtime.runtime import Runtime
from agentlog.web.team.requests import InSession, Registration
from agentlog.web.tokens import Caller
from agentlog.web.wire import HttpError, json_response


class AgentRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._catalog, self._teams = runtime.store, runtime.catalog, runtime.teams

    async def listing(self, request: web.Request, caller: Caller) -> web.Response:
        return json_response(await self.list_agents(InSession.read(request.query)))

    async def list_agents(self, query: InSession) -> Json:
        agents = await self._agents(query)
        health = await health_by_name(self._store, agents)
        return {"agents": [agent_json(agent, health[agent.name]) for agent in agents]}

    async def status(self, request: web.Request, caller: Caller) -> web.Response:
        health = await health_by_name(self._store, await self._agents(InSession.read(request.query)))
        return json_response(
            {
                "status": "ok",
                "version": __version__,
                "agents": [{"name": name, "health": _counts(counts)} for name, counts in health.items()],
                "runs": await count_runs(self._store),
                "sessions": await self._teams.sessions.count(),
            }
        )

    async def brief_status(self, query: InSession) -> Json:
        names = [agent.name for agent in await self._agents(query)]
        return {"status": "ok", "agents": names, "strategy": self._catalog.defaults.strategy}

    async def register(self, caller: Caller, registration: Registration) -> Json:
        """All of the agents, or none."""
        agents: dict[str, AnyAgent] = {}
        for n, given in enumerate(registration.agents):
            with _problems_under(n):
                agent: AnyAgent = Draft.parse("agents", given)
                if agents.setdefault(agent.name, agent) is not agent:
                    raise Invalid([Problem(("name",), "is listed twice")])
                if unknown := [skill for skill in agent.skills if skill not in self._catalog.skills]:
                    raise Invalid([Problem(("skills",), f"unknown skill {unknown[0]!r}")])
        if registration.session_id:
            await self._teams.sessions.extend(registration.session_id, caller.name, list(agents.values()))
        else:
            await self._catalog.change(caller.name, partial(_put_all, agents=registration.agents))
        return {"registered": list(agents)}

    async def _agents(self, query: InSession) -> list[AnyAgent]:
        session = await self._teams.sessions.find(query.session_id) if query.session_id else None
        return list(self._teams.agents(session).values())


def _counts(health: Health) -> Json:
    return {
        "calls": health.calls,
        "ok": health.calls - health.errors,
        "errors": health.errors,
        "timeouts": health.timeouts,
        "avg_ms": round(health.ms / (health.calls or 1), 2),
    }


@contextmanager
def _problems_under(n: int) -> Iterator[None]:
    """Say which of the request's agents a problem is with."""
    try:
        yield
    except Taken as error:
        raise HttpError(409, str(Invalid(error.under("agents", n)))) from None
    except Invalid as error:
        raise Invalid(error.under("agents", n)) from None


def _put_all(draft: Draft, agents: list[Json]) -> None:
    assigned = _assigned(draft.state)
    for n, given in enumerate(agents):
        with _problems_under(n):
            old = draft.state.named.get(given["name"])
            if isinstance(old, Team):
                raise Taken([Problem(("name",), "belongs to a team")])
            if old and old.name in assigned:
                raise Taken([Problem(("name",), f"{old.name!r} is assigned to a company: change it in the admin API")])
            if old and given.get("id") not in (None, "", old.id):
                raise Taken([Problem(("id",), "cannot change")])
            draft.create("agents", given | {"id": old.id} if old else given, replace=old is not None)


def _assigned(catalog: CatalogState) -> set[str]:
    """The names that companies' calls can reach. A withdrawn demo's do not count."""
    companies = (company for company in catalog.companies.values() if company.enabled or company.id != demo.APP_ID)
    return reached_by((name for company in companies for name in company.agents), catalog.named)
