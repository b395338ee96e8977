"""The team API."""

from agentlog.engine.team.history import History, follow_erasures
from agentlog.engine.team.runs import RunRequest, Teams
from agentlog.engine.team.sessions import TeamSessions
from agentlog.web.service import Route, Service
from agentlog.web.team.agents import AgentRoutes
from agentlog.web.team.events import EventRoutes
from agentlog.web.team.requests import InSession, Listing, Registration, RunsQuery
from agentlog.web.team.runs import RunRoutes
from agentlog.web.team.sessions import SessionRoutes
from agentlog.web.team.traces import TraceRoutes
from agentlog.web.tokens import Role

SWEEP_SECONDS = 60  # a session counts as ended from the moment that it expires; the sweep only records that


def teams_of(service: Service) -> Teams:
    settings = service.settings
    return Teams(service.engine, TeamSessions(service.engine, settings.session_ttl, settings.max_sessions))


async def routes(service: Service) -> list[Route]:
    engine, settings, teams, history = service.engine, service.settings, teams_of(service), None
    if settings.history:
        history = History(engine, settings.history, settings.history_prompt_limit, settings.history_final_limit)
        await history.start()
    engine.background.spawn(follow_erasures(engine))
    engine.background.every(SWEEP_SECONDS, teams.sessions.clean_up)

    agents, runs = AgentRoutes(engine, teams), RunRoutes(service, teams, history)
    traces, sessions = TraceRoutes(engine, history), SessionRoutes(engine, teams.sessions)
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
