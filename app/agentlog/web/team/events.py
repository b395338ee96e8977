"""The event protocol: `/run` and `/register` both take any event, and its type decides which role it needs."""

from aiohttp import web

from agentlog.engine.team.runs import RunRequest
from agentlog.errors import Refused
from agentlog.log.events import Json
from agentlog.web.auth import require_role
from agentlog.web.service import Service
from agentlog.web.team.agents import AgentRoutes
from agentlog.web.team.requests import InSession, Listing, Registration
from agentlog.web.team.runs import RunRoutes
from agentlog.web.team.traces import TraceRoutes
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError, json_response, read_json

ROLES = {
    "run": Role.user,
    "register": Role.admin,
    "status": Role.readonly,
    "agents": Role.readonly,
    "history": Role.operator,
}


class EventRoutes:
    def __init__(self, service: Service, agents: AgentRoutes, runs: RunRoutes, traces: TraceRoutes) -> None:
        self._service, self._agents, self._runs, self._traces = service, agents, runs, traces

    async def post(self, request: web.Request, caller: Caller) -> web.StreamResponse:
        try:
            event = await _read_event(request)
        except (Refused, HttpError):  # with no type to go by, the path decides
            require_role(self._service, request, caller, ROLES[request.path.strip("/")])
            raise
        require_role(self._service, request, caller, ROLES[event["type"]])
        match event["type"]:
            case "run":
                return await self._runs.start(request, caller, RunRequest.read(event))
            case "register":
                return json_response(await self._agents.register(caller, Registration.read(event)))
            case "status":
                return json_response(await self._agents.brief_status(InSession.read(event)))
            case "agents":
                return json_response(await self._agents.list_agents(InSession.read(event)))
            case _:
                return json_response(await self._traces.records(caller, Listing.read(event)))


async def _read_event(request: web.Request) -> Json:
    event = await read_json(request)
    if not isinstance(event, dict):
        raise HttpError(400, "the event must be a JSON object")
    if not isinstance(kind := event.get("type"), str) or kind not in ROLES:
        problem = "missing type" if kind is None else f"unsupported event type {str(kind)[:40]!r}"
        raise HttpError(400, f"{problem}; use one of {', '.join(ROLES)}")
    return event
