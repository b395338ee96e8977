"""Agent definitions, one class for each kind."""

from typing import Annotated, Any, Literal, NamedTuple, cast

import orjson
from pydantic import BeforeValidator, Discriminator, Field, JsonValue, TypeAdapter, field_validator, model_validator

from agentlog import limits
from agentlog.catalog.fields import (
    Count,
    Definition,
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
)


class Provider(NamedTuple):
    base_url: str
    key_variable: str
    model: str
    max_tokens_field: str


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-4o-mini", "max_completion_tokens"),
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-flash", "max_tokens"),
}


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

    @property
    def answerers(self) -> list["AnyAgent"]:
        """The agents that really answer for this one."""
        return [cast(AnyAgent, self)]

    @property
    def models(self) -> list["ModelAgent"]:
        """Those of them that are models."""
        return [agent for agent in self.answerers if isinstance(agent, ModelAgent)]

    def pinned(self) -> dict[str, Any]:
        """As a run pins it: with every default written out, so that a later change of one leaves the run alone."""
        return self.model_dump(mode="json")


class MockAgent(BaseAgent):
    kind: Literal["mock"]
    message_template: str = "{msg}"
    delay: Annotated[float, Field(ge=0, le=86400)] = 0


class EchoAgent(BaseAgent):
    kind: Literal["echo"]


class Price(Definition):
    """Per million tokens."""

    input: Annotated[float, Field(ge=0, le=1e9)]
    output: Annotated[float, Field(ge=0, le=1e9)]


class ModelAgent(BaseAgent):
    kind: Literal["openai", "deepseek"]
    model: str | None = None
    base_url: WebAddress | None = None
    api_key: Secret | None = None
    api_key_env: Variable | None = None
    headers: Headers | None = None
    headers_env: HeaderVariables | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    max_tokens: Annotated[Count, Field(gt=0)] | None = None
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
        if taken := sorted(body.keys() & {"messages", "stream", "tools"}):
            raise ValueError(f"cannot set {', '.join(taken)}")
        try:
            if orjson.loads(orjson.dumps(body)) == body:
                return body
        except TypeError:
            pass
        raise ValueError("must be plain JSON, with finite numbers of at most 64 bits")

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.kind]

    @property
    def model_name(self) -> str:
        return self.model or self.provider.model

    def pinned(self) -> dict[str, Any]:
        return super().pinned() | {"model": self.model_name}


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

    @property
    def answerers(self) -> list["AnyAgent"]:
        return list(self.backends)

    def pinned(self) -> dict[str, Any]:
        return super().pinned() | {"backends": [backend.pinned() for backend in self.backends]}


AnyAgent = MockAgent | EchoAgent | ModelAgent | HttpAgent | CliAgent | FallbackAgent
Agent = Annotated[AnyAgent, Discriminator("kind"), BeforeValidator(_with_kind)]
AGENT: TypeAdapter[AnyAgent] = TypeAdapter(Agent, config={"defer_build": True})
