"""The catalog's entries other than agents: teams, hubs, skills, companies, apps and people."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from agentlog import limits
from agentlog.catalog.addresses import has_key_in_path
from agentlog.catalog.agents import AGENT, Callee
from agentlog.catalog.approval import ApprovalRule
from agentlog.catalog.fields import (
    AnyCase,
    Count,
    Definition,
    Environment,
    FunctionName,
    Headers,
    HeaderVariables,
    Id,
    Name,
    Seconds,
    Secret,
    Variable,
    WebAddress,
)

Strategy = Literal["auto", "broadcast", "sequential", "debate", "supervisor", "consensus", "relay"]


class Budget(Definition):
    max_calls: Count | None = None
    max_tokens: Count | None = None
    max_cost: Annotated[float, Field(ge=0)] | None = None
    max_seconds: Seconds | None = None

    def tightened(self, other: "Budget | None") -> "Budget":
        """The stricter of the two in every respect."""
        if other is None:
            return self
        strictest = {}
        for name, own in self:
            bounds = [bound for bound in (own, getattr(other, name)) if bound is not None]
            strictest[name] = min(bounds, default=None)
        return Budget(**strictest)


class Context(Definition):
    window: Count | None = None
    max_chars: Annotated[Count, Field(gt=0)] | None = None
    hide_own: bool = False


class Options(Definition):
    """How a team works on one run. What is left out comes from the coordinator, or from the strategy."""

    strategy: Annotated[Strategy, AnyCase] | None = None
    rounds: Annotated[int, Field(ge=1, le=limits.ROUNDS)] | None = None
    judge: str | None = None
    order: Annotated[list[str], Field(max_length=limits.ORDER_STEPS)] | None = None
    workers: Annotated[list[str], Field(max_length=limits.TEAM_AGENTS)] | None = None
    timeout: Seconds | None = None
    budget: Budget | None = None
    context: Context | None = None
    cache: bool | None = None


class Coordinator(Definition):
    """Defaults for every run."""

    strategy: Annotated[Strategy, AnyCase] = "auto"
    rounds: Annotated[int, Field(ge=1, le=limits.ROUNDS)] | None = None
    timeout_seconds: Seconds = 300
    budget: Budget = Field(default_factory=Budget)
    context: Context = Field(default_factory=Context)
    cache: bool | None = None


class Team(Callee, Options):
    agents: Annotated[list[Name], Field(min_length=1, max_length=limits.TEAM_AGENTS)]


class Hub(Definition):
    id: Id
    name: str = ""
    url: WebAddress | None = None
    headers: Headers | None = None
    headers_env: HeaderVariables | None = None
    command: Annotated[str, Field(min_length=1)] | None = None
    args: list[str] | None = None
    env: Environment | None = None
    cwd: str | None = None
    required_env: list[Variable] | None = None  # the variables that its placeholders name
    auth: Annotated[Literal["none", "bearer", "oauth"], AnyCase] = "none"
    token: Secret | None = None
    token_env: Variable | None = None
    shared: bool = False
    client_id: str | None = None
    client_secret: Secret | None = None
    client_secret_env: Variable | None = None
    issuer: WebAddress | None = None  # the only authorization server that the hub may name
    scopes: list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]] | None = None
    timeout: Seconds = 60
    enabled: bool = True
    trusted: bool = False  # set by the catalog: the address came from the config file

    @model_validator(mode="after")
    def _is_an_address_or_a_program(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("needs either a `url` or a `command`")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("`args`, `env` and `cwd` go with a `command`, and not with a `url`")
        if self.command and (self.auth != "none" or self.headers or self.headers_env):
            raise ValueError("`auth` and `headers` go with a `url`: a program takes its secrets from `env`")
        if self.auth == "oauth" and has_key_in_path(self.address):
            raise ValueError("OAuth shows the path of `url` to browsers: write it out, with no variable or key")
        return self

    @property
    def address(self) -> str:
        assert self.url, "a program has no address"
        return self.url

    @property
    def is_one_identity(self) -> bool:
        """Whether every app acts there with the same rights, which are the operator's."""
        return self.auth != "oauth" and bool(self.auth == "bearer" or self.command or self.headers or self.headers_env)


class SkillTool(Definition):
    """A hub's tool or, with no hub, a Python `function`."""

    hub: Id | Literal[""] = ""
    function: FunctionName | None = None
    name: Annotated[str, Field(min_length=1, max_length=128)]
    risk: Annotated[Literal["read", "write", "high"], AnyCase] = "write"
    retry_safe: bool = False  # a write that its hub deduplicates by the idempotency key
    approval: ApprovalRule | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_a_function(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("function"), str):
            return {"name": data["function"].rpartition(":")[2], **data}
        return data

    @model_validator(mode="after")
    def _has_one_source(self) -> "SkillTool":
        if bool(self.hub) == bool(self.function):
            raise ValueError("needs either a hub or a function")
        return self


class Skill(Definition):
    """The draft. Agents get the `SkillVersion` that was last published from it."""

    id: Id
    name: str = ""
    instructions: str = ""
    tools: Annotated[list[SkillTool], Field(max_length=limits.AGENT_TOOLS)] = []
    published: bool = False
    enabled: bool = True


class SkillVersion(Definition):
    id: Id
    version: int
    instructions: str = ""
    tools: list[SkillTool] = []

    @property
    def hubs(self) -> list[str]:
        """The ids of the hubs that its tools are at."""
        return list(dict.fromkeys(tool.hub for tool in self.tools if tool.hub))


class CompanyLimits(Definition):
    cost_per_month: Annotated[float, Field(ge=0, le=1e15)] | None = None  # in the unit of the agents' prices


class Company(Definition):
    id: Id
    name: str = ""
    agents: list[Name] = []  # agents and teams
    limits: CompanyLimits = Field(default_factory=CompanyLimits)
    enabled: bool = True


class Limits(CompanyLimits):
    requests_per_minute: Annotated[Count, Field(gt=0)] | None = None
    concurrent_runs: Count = limits.LIVE_RUNS // 2
    runs_per_day: Count | None = None
    waiting_approvals: Count = limits.WAITING_APPROVALS


class App(Definition):
    id: Id
    name: str = ""
    company: Id
    secret: Secret | None = None
    secret_env: Variable | None = None
    limits: Limits = Field(default_factory=Limits)
    callback_url: WebAddress | None = None
    callback_secret: Secret | None = None
    callback_secret_env: Variable | None = None
    notify_runs: bool = False  # its callback also hears when a run ends or waits
    enabled: bool = True
    trusted: bool = False  # set by the catalog: the address came from the config file


RoleName = Literal["readonly", "user", "operator", "admin"]  # each includes those before it


class Person(Definition):
    """Someone who acts under their own name, with a token of their own."""

    name: Name
    id: str = ""  # always the name, which is what the record shows
    role: Annotated[RoleName, AnyCase]
    token: Secret | None = None
    token_env: Variable | None = None
    enabled: bool = True

    @model_validator(mode="before")
    @classmethod
    def _use_name_as_id(cls, data: Any) -> Any:
        return {**data, "id": data["name"]} if isinstance(data, dict) and isinstance(data.get("name"), str) else data


# Each kind of entry refers only to kinds before it.
KINDS: dict[str, TypeAdapter[Any]] = {
    "hubs": TypeAdapter(Hub),
    "skills": TypeAdapter(Skill),
    "agents": AGENT,
    "teams": TypeAdapter(Team),
    "companies": TypeAdapter(Company),
    "apps": TypeAdapter(App),
    "people": TypeAdapter(Person),
}
NOUNS = {
    "companies": "company",
    "apps": "app",
    "agents": "agent",
    "teams": "team",
    "skills": "skill",
    "hubs": "hub",
    "people": "person",
}
