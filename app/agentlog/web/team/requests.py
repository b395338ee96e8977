"""The bodies and queries that the team API takes. Except in filters, keys that it does not know are passed over."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter

from agentlog import limits
from agentlog.audit.filters import Filters
from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import validate
from agentlog.engine.team.runs import SessionId

Word = Annotated[str, Field(max_length=128, pattern=r"^[^\x00]*$")]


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


class RunsQuery(Listing, Filters):
    model_config = ConfigDict(extra="forbid")  # a filter that was passed over would list everyone's runs

    cursor: Word | None = None  # the `next` of the page before
