"""One request of a browser, and the pages that answer it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from secrets import token_urlsafe
from typing import Any, Generic, TypeVar

from aiohttp import web
from multidict import MultiDict
from yarl import URL

from agentlog.catalog.problems import Invalid
from agentlog.errors import UserError
from agentlog.runtime.local import LocalOperations
from agentlog.web.console.formats import caller
from agentlog.web.console.rendering import render
from agentlog.web.console.sign_in import SignIn
from agentlog.web.service import Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError

T = TypeVar("T")

ROOT = "/console"
NO_AGENT = "-"  # as the filter `called`: the team API's runs that named no single agent or team
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# A redirect carries only a notice's key, so that a crafted link cannot put its own words on a page.
NOTICES = {
    "created": "Created.",
    "saved": "Saved. It applies from the next request.",
    "drafted": "Saved as a draft. Agents get it once it is published.",
    "published": "Published. New runs use this version.",
    "archived": "Archived. It is disabled, and left out of lists.",
    "unarchived": "Unarchived.",
    "restored": "Restored. New runs use it.",
    "assigned": "Assigned to the company.",
    "revoked": "The grant is revoked.",
    "approved": "Approved. The run goes on.",
    "rejected": "Rejected. The run goes on without that call.",
    "reviewed": "Your review is on the record.",
    "held": "The hold is placed.",
    "released": "The hold is released.",
    "ended": "It had ended already, so there was nothing to cancel.",
    "cancelled": "Cancellation requested. What was already sent is not undone.",
}


def problems_of(error: UserError | None, fields: Collection[str]) -> dict[str, str]:
    """What to say beside each of a form's fields. What is about none of them is under the empty name."""
    if not isinstance(error, Invalid):
        return {"": str(error)} if error else {}
    problems: dict[str, str] = {}
    for problem in error.problems:
        name = str(problem.path[0]) if problem.path else ""
        problems |= {name: problem.message} if name in fields else {"": str(problem)}
    return problems


@dataclass
class Paged(Generic[T]):
    """One page of a list."""

    items: Sequence[T]
    first: int  # the place of its first item in the list
    total: int
    back: str | None  # the address of the page before
    onward: str | None


@dataclass
class PageContext:
    service: Service
    request: web.Request
    session: SignIn | None = None
    form: MultiDict[str] = field(default_factory=MultiDict)
    once: str = field(default_factory=token_urlsafe)  # tells the forms of this page from those of any other

    @property
    def caller(self) -> Caller:
        assert self.session, "only the sign-in page has no session"
        return self.session.caller

    @property
    def operations(self) -> LocalOperations:
        return self.service.operations(self.caller.name)

    @property
    def root(self) -> str:
        """The console's path, as browsers see it."""
        return self.service.runtime.config.server.path_prefix + ROOT

    @property
    def address(self) -> str:
        """This page's path and query, as browsers see them, whether or not a proxy has stripped the prefix."""
        address = str(self.request.rel_url)
        return address if address.startswith(self.root) else self.root + address.removeprefix(ROOT)

    @property
    def path(self) -> str:
        """This page's path under the root."""
        return self.address.partition("?")[0].removeprefix(self.root)

    def may(self, role: str) -> bool:
        return self.caller.role >= Role[role]

    def param(self, name: str) -> str:
        return self.request.query.get(name, "").strip()

    def number(self, name: str) -> int:
        text = self.param(name) or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise HttpError(400, f"{name} must be a whole number")
        return int(text)

    def fields(self, *names: str) -> dict[str, str]:
        """Those of the form's fields that are filled in."""
        return {name: text for name in names if (text := self.form.get(name, "").strip())}

    def here(self, **changes: object) -> str:
        """This page's address, with some of its query changed. An empty value removes a parameter."""
        changes = {"done": None, **changes}
        query = [*(pair for pair in self.request.query.items() if pair[0] not in changes), *changes.items()]
        return str(URL(self.address, encoded=True).with_query([(name, str(value)) for name, value in query if value]))

    def paged(self, items: Sequence[T], size: int, path: str | None = None) -> Paged[T]:
        """The page that `first` asks for, or the last if the list has become shorter. `path` is the list's own."""
        first = min(self.number("first"), max(len(items) - 1, 0) // size * size)

        def address(start: int) -> str:
            here = self.here(first=start)
            return here.replace(self.root + self.path, self.root + path, 1) if path else here

        back = address(max(first - size, 0)) if first else None
        onward = address(first + size) if first + size < len(items) else None
        return Paged(items[first : first + size], first, len(items), back, onward)

    def agent_name(self, agent_id: str | None) -> str:
        catalog = self.service.runtime.catalog
        callee = catalog.agents.get(agent_id or "") or catalog.teams.get(agent_id or "")
        return callee.name if callee else agent_id or "Team API"

    def caller_name(self, owner: str) -> str:
        """Of an app, a person, a token or anyone else who starts or changes things."""
        app = self.service.runtime.catalog.apps.get(owner)
        return (app.name or owner) if app else caller(owner)

    def filter_value(self, name: str, value: str) -> str:
        """What a filter of runs asks for, with a name in place of an id."""
        if name == "app":
            return self.caller_name(value)
        if name == "called":
            return self.agent_name(None if value == NO_AGENT else value)
        if name == "company" and (company := self.service.runtime.catalog.companies.get(value)):
            return company.name or value
        return value

    def render(self, template: str, status: int = 200, /, **context: Any) -> web.Response:
        shared = {"ctx": self, "catalog": self.service.runtime.catalog, "notice": NOTICES.get(self.param("done"))}
        html = render(self.root, template, shared | context)
        return web.Response(
            body=html.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
        )

    def redirect(self, path: str, **query: str) -> web.Response:
        return web.Response(status=303, headers={"Location": str(URL(self.root + path).with_query(query))})
