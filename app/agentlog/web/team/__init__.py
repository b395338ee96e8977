"""The team API."""

from agentlog.engine.team.runs import RunRequest
from agentlog.web.service import Route, Service
from agentlog.web.team.agents import AgentRoutes
from agentlog.web.team.events import EventRoutes
from agentlog.web.team.requests import InSession, Listing, Registration, RunsQuery
from agentlog.web.team.runs import RunRoutes
from agentlog.web.team.sessions import SessionRoutes
from agentlog.web.team.traces import TraceRoutes
from agentlog.web.tokens import Role


def routes(service: Service) -> list[Route]:
    runtime = service.runtime
    agents, runs, sessions = AgentRoutes(runtime), RunRoutes(service), SessionRoutes(runtime)
    traces = TraceRoutes(service)
    events = EventRoutes(service, agents, runs, traces)
    readonly, user, operator = Role.readonly, Role.user, Role.operator
    return [
        Route("GET", "/health", traces.health, "team", readonly, "Whether the service answers"),
        Route("GET", "/agents", agents.listing, "team", readonly, "The enabled agents", query=InSession),
        Route("GET", "/status", agents.status, "team", readonly, "The version, health and counts", query=InSession),
        Route("POST", "/run", events.post, "team", readonly, "Send an event; a run needs the role user", RunRequest),
        Route(
            "POST", "/register", events.post, "team", readonly, "Register agents; needs the role admin", Registration
        ),
        Route("GET", "/runs", traces.listing, "team", operator, "Runs, newest first", query=RunsQuery),
        Route("GET", "/runs/{id}", traces.one, "team", operator, "One run's trace"),
        Route("GET", "/runs/{id}/events", runs.events, "team", user, "Follow a run, as server-sent events"),
        Route("GET", "/runs/{id}/result", runs.result, "team", user, "A run's result, or 202 until it has one"),
        Route("POST", "/runs/{id}/cancel", runs.cancel, "team", user, "Stop a run"),
        Route("GET", "/history", traces.history, "team", operator, "Successful runs, newest first", query=Listing),
        Route("GET", "/sessions", sessions.listing, "team", operator, "Open sessions, last used first", query=Listing),
        Route("POST", "/sessions/cleanup", sessions.clean_up, "team", operator, "End expired sessions"),
        Route("DELETE", "/sessions/{id:.+}", sessions.delete, "team", operator, "End a session"),
    ]
