"""The filters as a query string or a JSON body gives them."""

from datetime import datetime

from agentlog.catalog.fields import Definition
from agentlog.catalog.problems import Invalid, Problem
from agentlog.log.filters import BadFilter, read_filter
from agentlog.log.search import RunFilter

REPEATABLE = ("label", "status")


class Filters(Definition):
    q: str | None = None
    subject: str | None = None
    label: list[str] | None = None
    app: str | None = None
    company: str | None = None
    agent: str | None = None
    skill: str | None = None
    version: int | None = None
    strategy: str | None = None
    tool: str | None = None
    status: list[str] | None = None
    code: str | None = None
    conversation: str | None = None
    session_id: str | None = None
    request_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def checked(self) -> RunFilter:
        """Raises `Invalid`."""
        try:
            return read_filter(**self.model_dump(include=set(Filters.model_fields)))
        except BadFilter as error:
            raise Invalid([Problem((error.name,), error.problem)]) from None
