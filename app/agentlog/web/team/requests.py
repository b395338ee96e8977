"""The bodies and queries that the team API takes. Except in filters, keys that it does not know are passed over."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter

from agentlog import limits
from agentlog.catalog.fields import AnyCase, Definition
from agentlog.catalog.problems import validate
from agentlog.engine.strategies import STRATEGIES
from agentlog.engine.team.runs import SessionId

Word = Annotated[str, Field(max_length=128, pattern=r"^[^\x00]*$")]
Time = Annotated[datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))]


class Lenient(Definition):
    model_config = ConfigDict(extra="ignore")

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """Raises `Invalid`."""
        read: Self = validate(_adapter(cls), dict(given))
        return read


@cache
def _adapter(shape: type) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


class InSession(Lenient):
    session_id: SessionId | None = None


class Registration(InSession):
    type: Literal["register"] = "register"
    agents: Annotated[list[dict[str, Any]], Field(max_length=limits.SESSION_AGENTS)]


class Listing(Lenient):
    limit: Annotated[int, Field(ge=1), AfterValidator(lambda limit: min(limit, limits.LIST_LENGTH))] = 20


def _has_run(strategy: str) -> str:
    """No run is listed as `auto`, which is settled before it starts."""
    if strategy not in STRATEGIES:
        raise ValueError(f"must be one of {', '.join(STRATEGIES)}")
    return strategy


class RunsQuery(Listing, InSession):
    model_config = ConfigDict(extra="forbid")  # a filter that was passed over would list everyone's runs

    status: Literal["ok", "error", "running", "paused", "completed", "failed", "cancelled"] | None = None
    strategy: Annotated[str, AnyCase, AfterValidator(_has_run)] | None = None
    app: Word | None = None
    company: Word | None = None
    agent: Word | None = None  # the name or id of the agent or team that was called
    since: Time | None = None
    until: Time | None = None
    cursor: Word | None = None  # the `next` of the page before
