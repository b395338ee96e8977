"""The console's authentication: sign-in, roles and CSRF checks, and errors as pages."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import partial
from hmac import compare_digest
from urllib.parse import parse_qsl

from aiohttp import web
from multidict import MultiDict

from agentlog.errors import Code, Refused
from agentlog.web.auth import as_http_error, require_role
from agentlog.web.console.context import HEADERS, ROOT, PageContext
from agentlog.web.console.formats import sentence
from agentlog.web.console.markdown import load_parser
from agentlog.web.console.once import SentForms
from agentlog.web.console.sign_in import COOKIE, SESSION_SECONDS, SignIns
from agentlog.web.guessing import TOKENS
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Role
from agentlog.web.wire import HttpError, read_body

FORM_FIELDS = 10_000
Handler = Callable[[PageContext], Awaitable[web.StreamResponse]]
Page = tuple[str, str, Handler, Role | None]  # the method, the path under the root, and the least role


class ConsoleAuth:
    def __init__(self, service: Service) -> None:
        self._service, self._sessions = service, SignIns(service)
        self._forms = SentForms()
        self._parser_loading: asyncio.Future[None] | None = None
        self.pages: list[Page] = [
            ("GET", "/sign-in", self._sign_in_page, None),
            ("POST", "/sign-in", self._sign_in, None),
            ("POST", "/sign-out", self._sign_out, Role.readonly),
        ]

    def route(self, method: str, path: str, handler: Handler, role: Role | None) -> Route:
        async def handle(request: web.Request) -> web.StreamResponse:
            ctx = PageContext(self._service, request)
            try:
                to_sign_in = await self._authenticate(ctx, role)
                response = await self._forms.answer(ctx, handler) if to_sign_in is None else to_sign_in
            except Exception as error:
                status, message = _explained(error)
                response = ctx.render("error", status, status=status, message=message)
            if not response.prepared:
                for name, value in HEADERS.items():
                    response.headers.setdefault(name, value)
            if self._parser_loading is None:  # only now, so that a server whose console nobody opens is spared it
                self._parser_loading = asyncio.get_running_loop().run_in_executor(None, load_parser)
            return response

        return Route(method, ROOT + path, handle, "console", role)

    async def _authenticate(self, ctx: PageContext, role: Role | None) -> web.Response | None:
        """Fill in the context. If the browser must sign in first, return the response that says so."""
        request = ctx.request
        if "%00" in request.raw_path:
            raise Refused(Code.INVALID_REQUEST)
        if role:
            await self._service.runtime.store.require_available()
            ctx.session = await self._sessions.find(request.cookies.get(COOKIE, ""))
            if ctx.session is None:
                if request.method != "GET" or COOKIE in request.cookies:
                    self._service.runtime.refusals.note(request.remote, "console", "unauthorized")
                if request.method == "GET":
                    return ctx.redirect("/sign-in", next=ctx.address)
                problem = "Your sign-in has ended, so nothing was changed."
                return ctx.render("sign_in", 401, next=_page_of_form(request), problem=problem)
            require_role(self._service, request, ctx.caller, role, "console")
        if request.method == "POST":
            ctx.form = await _read_form(request)
            ours = request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
            sent = ctx.form.get("csrf", "").encode()
            if not ours or (ctx.session and not compare_digest(sent, ctx.session.csrf.encode())):
                self._service.runtime.refusals.note(request.remote, "console", "csrf", ctx.session and ctx.caller.name)
                raise HttpError(403, "the form came from another site or an earlier sign-in: reload it and try again")
        return None

    async def _sign_in_page(self, ctx: PageContext) -> web.Response:
        return ctx.render("sign_in", next=ctx.param("next"), problem=None)

    async def _sign_in(self, ctx: PageContext) -> web.Response:
        request, onward = ctx.request, ctx.form.get("next", "")
        token, service = ctx.form.get("token", "").strip(), self._service
        caller = await service.guesses.check(request, "console", TOKENS, token, partial(service.tokens.by_token, token))
        if caller is None:
            self._service.runtime.refusals.note(request.remote, "console", "unauthorized")
            return ctx.render("sign_in", 401, next=onward, problem="That is not one of this server's tokens.")
        within = onward.startswith((f"{ctx.root}/", f"{ctx.root}?")) and onward.isascii() and onward.isprintable()
        response = web.Response(status=303, headers={"Location": onward if within and ".." not in onward else ctx.root})
        secure = request.secure or request.headers.get("Origin", "").startswith("https:")  # a proxy may end the TLS
        cookie = self._sessions.open(caller)
        response.set_cookie(
            COOKIE, cookie, path=ctx.root, max_age=SESSION_SECONDS, httponly=True, samesite="Lax", secure=secure
        )
        return response

    async def _sign_out(self, ctx: PageContext) -> web.Response:
        assert ctx.session
        await asyncio.shield(self._sessions.close(ctx.session))
        response = ctx.redirect("/sign-in")
        response.del_cookie(COOKIE, path=ctx.root)
        return response


def _page_of_form(request: web.Request) -> str:
    """The path and query of the page that sent it. Signing in checks that they lead into the console."""
    return re.sub(r"^https?://[^/]*", "", request.headers.get("Referer", ""))


async def _read_form(request: web.Request) -> MultiDict[str]:
    text = (await read_body(request)).decode(errors="replace")
    try:
        pairs = parse_qsl(text, keep_blank_values=True, max_num_fields=FORM_FIELDS)
    except ValueError:
        raise Refused(Code.PAYLOAD_TOO_LARGE) from None
    return MultiDict((name, value.replace("\r\n", "\n")) for name, value in pairs)


def _explained(error: Exception) -> tuple[int, str]:
    """The status and the words that the APIs have for it, as a sentence."""
    failure = as_http_error(error)
    if role := failure.body.get("required_role"):
        return 403, f"This needs the role {role}. Sign in with a token that has it."
    if failure.status == 500:
        return 500, "Something went wrong. The server's log has the details."
    return failure.status, sentence(str(failure.body["error"]))
