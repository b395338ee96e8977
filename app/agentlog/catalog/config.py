"""The config file."""

import inspect
import pathlib
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, TypeAdapter, model_validator
from yarl import URL

from agentlog import limits
from agentlog.catalog.addresses import with_variables_marked
from agentlog.catalog.agents import Agent, ModelAgent, PythonAgent
from agentlog.catalog.credentials import credential_problems, weakness
from agentlog.catalog.document import UNTYPED, Document
from agentlog.catalog.entries import KINDS, App, Company, Coordinator, Hub, Person, Skill, Team
from agentlog.catalog.environment import required_variables, variable_value
from agentlog.catalog.fields import Definition, Variable, WebAddress, is_loopback, variables_of
from agentlog.catalog.functions import load_function, tool_shape
from agentlog.catalog.mcp_servers import in_the_block, with_plain_hubs
from agentlog.catalog.problems import MOST_PROBLEMS, Invalid, Path, Problem, validate
from agentlog.catalog.rules import broken_rules
from agentlog.catalog.sealing import ADDRESSES, SIGN_IN_SECRETS
from agentlog.errors import UserError


def _browser_origin(text: str) -> str:
    url = URL(text)
    if url.scheme != "https" and not is_loopback(url.host):
        raise ValueError("must be an HTTPS origin, unless it is loopback")
    if url.path_qs not in ("", "/"):
        raise ValueError("must be an origin, with no path")
    if "*" in text:
        raise ValueError("must be one origin: `*` matches nothing")
    return str(url.origin())


def _base_address(text: str) -> str:
    if "?" in text or "#" in text:
        raise ValueError("must have no `?` or `#`, since paths are added to it")
    return text.rstrip("/")


class Server(Definition):
    public_url: Annotated[WebAddress, AfterValidator(_base_address)] | None = None
    allowed_origins: list[Annotated[WebAddress, AfterValidator(_browser_origin)]] = []
    allowed_private_hosts: list[str] = []
    retention_days: Annotated[float, Field(gt=0, le=36500)] | None = None
    # Stock clients try to resume twice, this long apart, so it must outlast a restart.
    sse_retry_seconds: Annotated[float, Field(gt=0, le=600)] = 5
    heartbeat_seconds: Annotated[float, Field(gt=0, le=600)] = 15
    drain_seconds: Annotated[float, Field(ge=0, le=3600)] = 10
    text_memory_mb: Annotated[float, Field(ge=1, le=1_000_000)] = 128
    approval_seconds: Annotated[float, Field(gt=0, le=limits.APPROVAL_SECONDS)] = 86400
    approvals_url: WebAddress | None = None
    checkpoints_url: WebAddress | None = None
    notice_secret_env: Variable | None = None  # signs the notices to those two

    @model_validator(mode="after")
    def _can_sign_notices(self) -> Self:
        if (self.approvals_url or self.checkpoints_url) and not self.notice_secret_env:
            raise ValueError("approvals_url and checkpoints_url need notice_secret_env")
        return self

    @property
    def path_prefix(self) -> str:
        """The path of `public_url`, under which a proxy offers this server. Empty without one."""
        return URL(self.public_url).raw_path.rstrip("/") if self.public_url else ""


class Config(Definition):
    server: Server = Field(default_factory=Server)
    coordinator: Coordinator = Field(default_factory=Coordinator)
    agents: list[Agent] = []
    teams: list[Team] = []
    hubs: list[Hub] = []
    skills: list[Skill] = []
    companies: list[Company] = []
    apps: list[App] = []
    people: list[Person] = []

    def warnings(self) -> Iterator[str]:
        yield from self.unset_variables()
        yield from self._unsent_keys()
        for kind, name in SIGN_IN_SECRETS.items():
            for entry in getattr(self, kind):
                secret = getattr(entry, name) or variable_value(getattr(entry, f"{name}_env"))
                yield from weakness(f"the {name} of {entry.id!r}", secret if entry.enabled else "")

    def _unsent_keys(self) -> Iterator[str]:
        """A gateway may expect the provider's key."""
        for model in (model for agent in self.agents if agent.enabled for model in agent.models):
            variable, host = model.provider.key_variable, URL(model.base_url or "").host
            if variable_value(variable) and not (model.names_key or model.takes_default_key):
                yield f"{variable} is not sent to {host}: if {model.name!r} needs it, write api_key_env: {variable}"

    def unset_variables(self) -> Iterator[str]:
        """A warning for each secret that the environment should hold and does not."""
        if (signing := self.server.notice_secret_env) and not variable_value(signing):
            yield f"{signing} is not set, and the operator's notices need it"
        agents = [backend for agent in self.agents for backend in agent.answerers]
        for entry in (*agents, *self.hubs, *self.apps, *self.people):
            wanted = variables_of(entry)
            if isinstance(entry, ModelAgent) and not (wanted or entry.api_key or entry.headers or entry.base_url):
                wanted = [entry.provider.key_variable]
            wanted += [name for field in ADDRESSES for name in required_variables(getattr(entry, field, None) or "")]
            for variable in dict.fromkeys(wanted):
                if entry.enabled and not variable_value(variable):
                    yield f"{variable} is not set, and {entry.name or entry.id!r} needs it"


_CONFIG = TypeAdapter(Config)


def parse_config(data: Any, folder: pathlib.Path | None = None) -> Config:
    """Also imports the functions that it names, from `folder` first. Raises `Invalid`."""
    data, servers = with_plain_hubs(_without_blanks(data))
    try:
        if isinstance(data, dict):
            data = data | {kind: _with_addresses_filled(data[kind], (kind,)) for kind in KINDS if kind in data}
        if problems := list(_credential_problems(data)):  # first, since a placeholder is no valid address either
            raise Invalid(problems)
        return _checked(validate(_CONFIG, data), folder)
    except Invalid as error:
        raise Invalid(in_the_block(problem, servers) for problem in error.problems) from None


def _checked(config: Config, folder: pathlib.Path | None) -> Config:
    problems = []
    for kind in KINDS:
        first: dict[str, int] = {}
        for n, entry in enumerate(getattr(config, kind)):
            if first.setdefault(entry.id, n) != n:
                problems.append(Problem((kind, n), f"has the same name or id as {kind}[{first[entry.id]}]"))
            if "trusted" in entry.model_fields_set:
                problems.append(Problem((kind, n, "trusted"), "unknown key"))
    if not problems:
        entries = {kind: {entry.id: entry for entry in getattr(config, kind)} for kind in KINDS}
        for (group, entry_id, *rest), message in broken_rules(entries, config.coordinator):
            problems.append(Problem((group, list(entries[str(group)]).index(entry_id), *rest), message))
    if problems := problems or list(_load_functions(config, folder)):
        raise Invalid(problems)
    return config


def _with_addresses_filled(entries: Any, path: Path) -> Any:
    """A list of entries, or of backends. What is merely malformed is left for validation to report."""
    if not isinstance(entries, list):
        return entries
    filled = [dict(entry) if isinstance(entry, dict) else entry for entry in entries]
    for n, entry in enumerate(filled):
        for name, value in entry.items() if isinstance(entry, dict) else ():
            if name == "backends":
                entry[name] = _with_addresses_filled(value, (*path, n, name))
            elif name in ADDRESSES and isinstance(value, str):
                try:
                    entry[name] = with_variables_marked(value)
                except ValueError as error:
                    raise Invalid([Problem((*path, n, name), str(error))]) from None
    return filled


def _credential_problems(data: Any) -> Iterator[Problem]:
    for section, given in data.items() if isinstance(data, dict) else ():
        if section == "server":
            yield from credential_problems(section, given, (section,))
        elif section in KINDS and isinstance(given, list):
            for n, entry in enumerate(given):
                yield from credential_problems(section, entry, (section, n), from_file=True)


def _load_functions(config: Config, folder: pathlib.Path | None) -> Iterator[Problem]:
    for n, agent in enumerate(config.agents):
        if isinstance(agent, PythonAgent) and agent.enabled:
            try:
                if not inspect.iscoroutinefunction(load_function(agent.function, "agent", folder)):
                    raise ValueError("must be an `async def`, which takes the run")
            except ValueError as error:
                yield Problem(("agents", n, "function"), str(error))
    for n, skill in enumerate(config.skills):
        for place, tool in enumerate(skill.tools):
            if tool.function and skill.enabled:
                try:
                    tool_shape(load_function(tool.function, "tool", folder))
                except ValueError as error:
                    yield Problem(("skills", n, "tools", place, "function"), str(error))


def load_config(file: pathlib.Path) -> Config:
    document = Document(file)
    if document.data is None:
        raise UserError(f"{file}: is empty")
    try:
        return parse_config(document.data, file.resolve().parent)
    except Invalid as error:
        raise UserError("\n".join(document.locate(problem) for problem in error.problems[:MOST_PROBLEMS])) from None


def _without_blanks(data: Any) -> Any:
    """A key with nothing after it, as when a section's entries are commented out, is as good as no key."""
    if isinstance(data, list):
        return [_without_blanks(item) for item in data]
    if isinstance(data, dict):
        kept = {key: value for key, value in data.items() if value is not None}
        return {key: value if key in UNTYPED else _without_blanks(value) for key, value in kept.items()}
    return data
