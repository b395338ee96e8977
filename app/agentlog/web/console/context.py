"""One request of a browser, and the pages that answer it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Any

from aiohttp import web
from multidict import MultiDict
from yarl import URL

from agentlog.catalog.problems import Invalid
from agentlog.errors import UserError
from agentlog.runtime.local import LocalOperations
from agentlog.web.console.formats import FILTERS, caller
from agentlog.web.console.sign_in import SignIn
from agentlog.web.console.static_files import static_files
from agentlog.web.service import Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import HttpError

if TYPE_CHECKING:
    from jinja2 import Environment

ROOT = "/console"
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


@cache
def _templates(root: str) -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(FILTERS)
    templates.globals["root"] = root  # every link begins with it
    templates.globals["static_files"] = list(static_files())
    return templates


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

    def agent_name(self, agent_id: str | None) -> str:
        catalog = self.service.runtime.catalog
        callee = catalog.agents.get(agent_id or "") or catalog.teams.get(agent_id or "")
        return callee.name if callee else agent_id or "Team API"

    def app_name(self, owner: str) -> str:
        app = self.service.runtime.catalog.apps.get(owner)
        return (app.name or owner) if app else caller(owner)

    def render(self, template: str, status: int = 200, /, **context: Any) -> web.Response:
        shared = {"ctx": self, "catalog": self.service.runtime.catalog, "notice": NOTICES.get(self.param("done"))}
        html = _templates(self.root).get_template(f"{template}.html").render(shared | context)
        return web.Response(
            body=html.encode(errors="replace"), status=status, content_type="text/html", charset="utf-8"
        )

    def redirect(self, path: str, **query: str) -> web.Response:
        return web.Response(status=303, headers={"Location": str(URL(self.root + path).with_query(query))})
