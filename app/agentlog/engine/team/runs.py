"""Starting a run for one of the operator's own callers: the team API, the console or the terminal."""

from difflib import get_close_matches
from functools import partial
from typing import Annotated, Any, Literal, get_args

import orjson
from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter

from agentlog import limits
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.config import Config
from agentlog.catalog.entries import Budget, Context, Options, Strategy, Team
from agentlog.catalog.fields import Definition, Id
from agentlog.catalog.problems import Invalid, Problem, suggestion, validate
from agentlog.catalog.setup import Display, Setup, make_setup
from agentlog.catalog.state import CatalogState, Offer
from agentlog.engine.admission import Admitted, Submission
from agentlog.engine.engine import Engine
from agentlog.engine.records import complete_record
from agentlog.engine.team.sessions import TeamSession, TeamSessions
from agentlog.errors import Code, Refused
from agentlog.log.origin import Origin
from agentlog.log.subjects import checked_labels, checked_subject

RECENT_SETUPS = 64


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be printable text")
    return text


SessionId = Annotated[
    str,
    Field(max_length=limits.SESSION_ID_CHARS),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(_printable),
]


class Described(Definition):
    subject: Annotated[str, BeforeValidator(checked_subject)] | None = None
    labels: Annotated[dict[str, str], BeforeValidator(checked_labels)] | None = None


class RunRequest(Options, Described):
    type: Literal["run"] = "run"
    prompt: str
    agents: Annotated[list[str], Field(min_length=1, max_length=limits.TEAM_AGENTS)] | None = None
    team: str | None = None
    session_id: SessionId | None = None
    app: Id | None = None  # only an admin may name one

    @staticmethod
    def read(given: dict[str, Any]) -> "RunRequest":
        """Raises `Invalid`. Clients add keys of their own, so an unknown one is refused only if it looks misspelt."""
        prompt, strategy = given.get("prompt"), given.get("strategy")
        if prompt is None or (isinstance(prompt, str) and not prompt.strip()):
            raise Invalid([Problem((), "missing prompt")])
        if isinstance(strategy, str) and strategy.lower() not in _STRATEGIES:
            raise Invalid([Problem((), f"unknown strategy {strategy[:40]!r}; use one of {', '.join(_STRATEGIES)}")])
        if len(given) > limits.RUN_KEYS:
            raise Invalid([Problem((), f"an event has at most {limits.RUN_KEYS} keys")])
        if misplaced := [Problem((key,), f"belongs inside `{_GROUPS[key]}`") for key in given if key in _GROUPS]:
            raise Invalid(misplaced)
        meant = {key: value for key, value in given.items() if key in _KEYS or _resembles_a_key(key)}
        if isinstance(context := meant.get("context"), dict):  # as at the top level, null means unset
            meant["context"] = {key: value for key, value in context.items() if value is not None}
        return validate(_RUN_REQUEST, meant)


_RUN_REQUEST, _KEYS, _STRATEGIES = TypeAdapter(RunRequest), frozenset(RunRequest.model_fields), get_args(Strategy)
_GROUPS = dict.fromkeys(Budget.model_fields, "budget") | dict.fromkeys(Context.model_fields, "context")


def _resembles_a_key(key: str) -> bool:
    """Longer words that contain a known key, such as `prompt_id` or `stream`, are taken as the client's own."""
    candidates = [known for known in _KEYS if len(key) <= len(known) + 1]
    return bool(get_close_matches(key.lower(), candidates, n=1, cutoff=0.8))


class Teams:
    def __init__(self, engine: Engine, sessions: TeamSessions, config: Config) -> None:
        self._engine, self.sessions = engine, sessions
        self.definitions: CatalogState = engine.catalog  # a one-off command may put its own in their place
        self.take_order_from(config)

    def take_order_from(self, config: Config) -> None:
        """It also forgets the setups that were made with an earlier file's order and defaults."""
        self._file_order = {agent.id: n for n, agent in enumerate(config.agents)}
        self._recent: dict[tuple[int, str], Setup] = {}  # by the catalog's `seq` and the request's options

    def agents(self, session: TeamSession | None = None) -> dict[str, AnyAgent]:
        """The enabled agents, by name: the config file's in its order, the rest, and over them the session's own."""
        places = self._file_order
        ordered = sorted(self.definitions.agents.values(), key=lambda agent: places.get(agent.id, len(places)))
        shared = {agent.name: agent for agent in ordered if agent.enabled}
        return (
            {name: agent for name, agent in (shared | session.agents).items() if agent.enabled} if session else shared
        )

    async def start(
        self, owner: str, request: RunRequest, key: str | None = None, continues: str | None = None
    ) -> Admitted:
        """Accept a run or, for a `key` that this owner has used, find it. Raises `Invalid` or `Refused`.

        A session that has ended is opened anew, unless the caller names the conversation that it `continues`.
        """
        normalized = orjson.dumps(request.model_dump(exclude_defaults=True)).decode() if key else ""
        if key and (earlier := await self._engine.admissions.earlier(owner, key, normalized)):
            record = await complete_record(self._engine.store, earlier.events) if request.app else None
            if not (record and record.needs_caller):  # submitting it again is what resumes such a run
                return Admitted(earlier.events, fresh=False, start=record.resumed_at if record else 0)
        session = await self.sessions.find(request.session_id) if request.session_id else None
        if continues and not (session and session.conversation == continues):
            raise Refused(Code.CONVERSATION_NOT_FOUND)
        submission = Submission(
            origin=Origin.operator(owner, request.app, self.definitions.company_of(request.app)),
            message=request.prompt,
            setup=self._setup(request, session),
            request_id=key,
            input=normalized,
            subject=request.subject,
            labels=request.labels,
        )
        if request.session_id:
            session = session or await self.sessions.open(request.session_id)
            submission.conversation, submission.session = session.conversation, (session.stream, request.session_id)
        return await self._engine.submit(submission)

    def _setup(self, request: RunRequest, session: TeamSession | None) -> Setup:
        """Callers repeat their options, and a setup that is used again has its pinned form ready."""
        if session and session.registered and not request.app:
            return self._new_setup(request, session)
        options = request.model_dump_json(exclude={"prompt", "session_id", "subject", "labels"}, exclude_unset=True)
        key = self.definitions.seq, options
        if key not in self._recent:
            if len(self._recent) >= RECENT_SETUPS:
                self._recent.clear()
            self._recent[key] = self._new_setup(request, None)
        return self._recent[key]

    def _new_setup(self, request: RunRequest, session: TeamSession | None) -> Setup:
        known, names, display = self.agents(session), request.agents, None
        options: Options = request
        offers = self._offers(request.app) if request.app else None
        if offers is not None:
            known = {name: agent for name, agent in known.items() if name in offers}
        if request.team is not None:
            team = self._team(request.team, offers)
            if offers is not None:
                known = offers[team.name].setup.by_name
            names, options = names or team.agents, _merged_options(team, request)
            display = Display(id=team.id, name=team.name)
        if unknown := [name for name in names or () if name not in known]:
            raise Invalid([Problem(("agents",), f"unknown agent {unknown[0][:128]!r}{suggestion(unknown[0], known)}")])
        agents = [known[name] for name in names or known]
        if not display and names and len(agents) == 1 and agents[0].id in self.definitions.agents:
            display = Display(id=agents[0].id, name=agents[0].name)
        if offers is None:
            skills, notes = self.definitions.skills_of(agents, tools=False), self._tools_left_out(agents)
        else:
            called = [display.name] if display else [agent.name for agent in agents]
            given = {skill.id: skill for name in called for skill in offers[name].setup.skills}
            skills, notes = [s for s in given.values() if any(s.id in agent.skills for agent in agents)], []
        setup = make_setup(agents, options, self.definitions.defaults, skills, display, notes)
        return setup.with_uses(partial(self.definitions.setup_of, tools=offers is not None))

    def _offers(self, app_id: str) -> dict[str, Offer]:
        """What the app may call, by name."""
        apps = self.definitions.apps
        if app_id not in apps:
            raise Invalid([Problem(("app",), f"unknown app {app_id!r}{suggestion(app_id, apps)}")])
        return {offer.display.name: offer for offer in self.definitions.offers(apps[app_id]).values()}

    def _tools_left_out(self, agents: list[AnyAgent]) -> list[str]:
        return [
            f"the tools of agent {agent.name!r} were left out, because the run names no app"
            for agent in agents
            if self.definitions.has_tools(agent)
        ]

    def _team(self, name: str, offers: dict[str, Offer] | None) -> Team:
        enabled = (team for team in self.definitions.teams.values() if team.enabled)
        teams = {team.name: team for team in enabled if offers is None or team.name in offers}
        if name not in teams:
            raise Invalid([Problem(("team",), f"unknown team {name[:128]!r}{suggestion(name, teams)}")])
        return teams[name]


def _merged_options(team: Team, request: RunRequest) -> Options:
    """The team's options, with those of the request in their place. A budget can only be tightened."""
    overrides = {name: value for name, value in request if name in Options.model_fields and value is not None}
    if team.budget:
        overrides["budget"] = team.budget.tightened(request.budget)
    if team.context and request.context:
        overrides["context"] = team.context.model_copy(update=request.context.model_dump(exclude_unset=True))
    return team.model_copy(update=overrides)
