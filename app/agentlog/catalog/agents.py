"""Agent definitions, one class for each kind."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, cast

import orjson
from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)
from yarl import URL

from agentlog import limits
from agentlog.catalog.fields import (
    AnyCase,
    Count,
    Definition,
    FunctionName,
    Headers,
    HeaderVariables,
    Id,
    Name,
    Seconds,
    Secret,
    Variable,
    WebAddress,
    Words,
    derived_id,
    is_loopback,
    origin,
)
from agentlog.catalog.output_schemas import OutputSchema

Api = Literal["chat_completions", "responses", "messages"]


class Provider(NamedTuple):
    base_url: str
    key_variable: str
    model: str
    apis: tuple[Api, ...]  # the first is the default at an address of the user's own
    api: Api  # the default at the provider's
    max_tokens: int | None = None  # where a request must have a limit


_OPENAI_APIS: tuple[Api, ...] = ("chat_completions", "responses")
PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6-luna", _OPENAI_APIS, "responses"),
    "deepseek": Provider(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-flash", _OPENAI_APIS, "chat_completions"
    ),
    "anthropic": Provider(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", "claude-sonnet-5-6", ("messages",), "messages", 16_000
    ),
}
# An `extra_body` with one of these was written for Chat Completions, and Responses would refuse it.
_CHAT_FIELDS = frozenset((
    "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens", "modalities", "n",
    "prediction", "presence_penalty", "reasoning_effort", "response_format", "seed", "stop",
    "verbosity", "web_search_options",
))  # fmt: skip
_KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_OPENAI_HOST = re.compile(r"https://([\w-]+\.)*(api\.openai\.com|(openai|cognitiveservices)\.azure\.com)([:/]|$)")
_OPENAI_MODEL = re.compile(r"(\w+/)?(gpt-[5-9]|o\d($|-))")


def has_key_header(names: Iterable[str]) -> bool:
    return any(name.lower() in _KEY_HEADERS for name in names)


class Callee(Definition):
    """What agents and teams have in common: a partner can call either."""

    name: Name
    id: Id = ""  # derived from the name when left out
    description: str = ""
    icon_url: WebAddress | None = None
    enabled: bool = True

    @model_validator(mode="before")
    @classmethod
    def _derive_id(cls, data: Any) -> Any:
        if isinstance(data, dict) and not data.get("id") and isinstance(data.get("name"), str):
            return {**data, "id": derived_id(data["name"])}
        return data


class BaseAgent(Callee):
    role: str | None = None
    capabilities: Words = []
    skills: list[Id] = []
    general: bool = False  # the general assistant is never shown to partners
    system_prompt: str | None = None  # only models read it
    output_schema: OutputSchema | None = None

    @property
    def answerers(self) -> list["AnyAgent"]:
        """The agents that really answer for this one."""
        return [cast(AnyAgent, self)]

    @property
    def models(self) -> list["ModelAgent"]:
        """Those of them that are models."""
        return [agent for agent in self.answerers if isinstance(agent, ModelAgent)]

    @property
    def output_schema_text(self) -> str | None:
        return orjson.dumps(self.output_schema).decode() if self.output_schema else None

    @property
    def used(self) -> list[str]:
        """The names of the agents and teams that it may ask."""
        return []

    @property
    def remembers(self) -> bool:
        """Whether it sees the conversation so far."""
        return bool(self.models)

    def pinned(self) -> dict[str, Any]:
        """As a run pins it: with every default written out, so that a later change of one leaves the run alone.

        Its schema is pinned as text, so that a prompt which quotes it can refer to it.
        """
        return self.model_dump(mode="json") | {"output_schema": self.output_schema_text}


class MockAgent(BaseAgent):
    kind: Literal["mock"]
    message_template: str = "{msg}"
    delay: Annotated[float, Field(ge=0, le=86400)] = 0


class EchoAgent(BaseAgent):
    kind: Literal["echo"]


class Price(Definition):
    """Per million tokens. Input that a provider's cache reads or writes costs the same as any, unless it is priced."""

    input: Annotated[float, Field(ge=0, le=1e9)]
    output: Annotated[float, Field(ge=0, le=1e9)]
    cached_input: Annotated[float, Field(ge=0, le=1e9)] | None = None
    cache_write: Annotated[float, Field(ge=0, le=1e9)] | None = None


class ModelAgent(BaseAgent):
    kind: Literal["openai", "deepseek", "anthropic"]
    api: Annotated[Api, AnyCase] | None = None
    model: str | None = None
    base_url: WebAddress | None = None
    api_key: Secret | None = None
    api_key_env: Variable | None = None
    headers: Headers | None = None
    headers_env: HeaderVariables | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_tokens: Annotated[Count, Field(gt=0)] | None = None
    accept_incomplete: bool = False
    starts_in_reasoning: bool | None = None  # its chat template writes the opening `<think>`; None if not known
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    max_concurrent: Annotated[Count, Field(gt=0)] | None = None
    timeout: Seconds | None = None
    cache: bool = False
    price: Price | None = None
    extra_body: dict[str, JsonValue] = {}
    trusted: bool = False  # set by the catalog: the address came from the config file

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_protocol_alone(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(body.keys() & {"messages", "input", "stream", "tools"}):
            raise ValueError(f"cannot set {', '.join(taken)}")
        try:
            if orjson.loads(orjson.dumps(body)) == body:
                return body
        except TypeError:
            pass
        raise ValueError("must be plain JSON, with finite numbers of at most 64 bits")

    @field_validator("api")
    @classmethod
    def _is_spoken(cls, api: Api | None, info: ValidationInfo) -> Api | None:
        if api and (provider := PROVIDERS.get(info.data.get("kind", ""))) and api not in provider.apis:
            raise ValueError(f"must be {' or '.join(provider.apis)} for this kind")
        return api

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.kind]

    @property
    def model_name(self) -> str:
        return self.model or self.provider.model

    @property
    def at_provider(self) -> bool:
        return self.base_url is None or origin(self.base_url) == origin(self.provider.base_url)

    @property
    def takes_default_key(self) -> bool:
        """It is at the provider's address, at a regional one such as `eu.api.openai.com`, or on this machine."""
        url, own = URL(self.base_url or self.provider.base_url), URL(self.provider.base_url)
        return is_loopback(url.host) or (url.scheme == own.scheme and f".{url.host}".endswith(f".{own.host}"))

    @property
    def key_variable(self) -> str | None:
        """The variable that its key is read from, if it has no stored key and may have one from the environment."""
        if self.api_key or not (self.trusted or self.at_provider):
            return None
        if self.names_key:
            return self.api_key_env
        return self.provider.key_variable if self.takes_default_key else None

    @property
    def names_key(self) -> bool:
        headers = [*(self.headers or ()), *(self.headers_env or ())]
        return bool(self.api_key or self.api_key_env) or has_key_header(headers)

    @property
    def needs_key(self) -> bool:
        """A server of one's own may need none."""
        return bool(self.api_key_env) or self.at_provider

    @property
    def api_name(self) -> Api:
        if self.api:
            return self.api
        is_providers = self.at_provider and _CHAT_FIELDS.isdisjoint(self.extra_body)
        return self.provider.api if is_providers else self.provider.apis[0]

    @property
    def token_limit(self) -> int | None:
        return self.max_tokens or self.provider.max_tokens

    @property
    def is_openai_model(self) -> bool:
        """Whether OpenAI's own rules hold: at its address, at Azure's, or for one of its models behind a gateway."""
        return bool(_OPENAI_HOST.match(self.base_url or self.provider.base_url) or _OPENAI_MODEL.match(self.model_name))

    def pinned(self) -> dict[str, Any]:
        return super().pinned() | {"model": self.model_name, "api": self.api_name, "max_tokens": self.token_limit}


class HttpAgent(BaseAgent):
    kind: Literal["http"]
    url: WebAddress
    timeout: Seconds | None = None
    retry_safe: bool = False
    trusted: bool = False  # set by the catalog: the address came from the config file


class CliAgent(BaseAgent):
    kind: Literal["cli"]
    command: Annotated[str, Field(min_length=1)]
    args: list[str] = []
    cwd: str | None = None
    encoding: str = "utf-8"
    timeout: Seconds | None = None
    retry_safe: bool = False

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("is not a known text encoding") from None
        return encoding


class PythonAgent(BaseAgent):
    kind: Literal["python"]
    function: FunctionName
    uses: Annotated[list[Name], Field(max_length=limits.TEAM_AGENTS)] = []
    timeout: Seconds | None = None
    price: Price | None = None  # of the models that its code calls through `http_client`

    @property
    def used(self) -> list[str]:
        return self.uses

    @property
    def remembers(self) -> bool:
        return True


def _with_kind(data: Any) -> Any:
    """The kind is `mock` when left out, and is read in any letter case."""
    return (
        {**data, "kind": "mock" if data.get("kind") is None else str(data["kind"]).lower()}
        if isinstance(data, dict)
        else data
    )


Backend = Annotated[
    MockAgent | EchoAgent | ModelAgent | HttpAgent | CliAgent, Discriminator("kind"), BeforeValidator(_with_kind)
]


class FallbackAgent(BaseAgent):
    kind: Literal["fallback"]
    backends: Annotated[list[Backend], Field(min_length=1, max_length=limits.FALLBACK_BACKENDS)]

    @model_validator(mode="before")
    @classmethod
    def _identify_backends(cls, data: Any) -> Any:
        """A backend needs no name of its own, and its id is its place."""
        if not (isinstance(data, dict) and isinstance(data.get("backends"), list)):
            return data
        holder = data.get("id") or derived_id(str(data.get("name")))
        backends = [
            {"name": data.get("name"), **backend, "id": derived_id(f"{holder}/{n}")}
            if isinstance(backend, dict)
            else backend
            for n, backend in enumerate(data["backends"])
        ]
        return {**data, "backends": backends}

    @field_validator("backends")
    @classmethod
    def _answer_alike(cls, backends: list[Backend]) -> list[Backend]:
        if any(backend.output_schema for backend in backends):
            raise ValueError("cannot have an output_schema each: give it to the fallback itself")
        return backends

    @property
    def answerers(self) -> list["AnyAgent"]:
        return list(self.backends)

    def pinned(self) -> dict[str, Any]:
        return super().pinned() | {"backends": [backend.pinned() for backend in self.backends]}


def unpinned(agent: dict[str, Any]) -> dict[str, Any]:
    """The fields of an agent that a run pinned. Before runs pinned an `api`, there was only Chat Completions."""
    fields = {"api": "chat_completions"} | agent if agent["kind"] in PROVIDERS else dict(agent)
    if isinstance(schema := agent.get("output_schema"), str):
        fields["output_schema"] = orjson.loads(schema)
    if "backends" in agent:
        fields["backends"] = [unpinned(backend) for backend in agent["backends"]]
    return fields


AnyAgent = MockAgent | EchoAgent | ModelAgent | HttpAgent | CliAgent | PythonAgent | FallbackAgent
Agent = Annotated[AnyAgent, Discriminator("kind"), BeforeValidator(_with_kind)]
AGENT: TypeAdapter[AnyAgent] = TypeAdapter(Agent, config={"defer_build": True})
