"""The playground: talk to an agent or a team, and watch it work. Each conversation is a session of the team API."""

import secrets

from aiohttp import web

from agentlog.catalog.problems import Invalid
from agentlog.engine.team.runs import RunRequest
from agentlog.errors import Refused
from agentlog.log.events import Json
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.run_access import run_context, turns_before, visible_run
from agentlog.web.tokens import Role


async def playground(ctx: PageContext, status: int = 200, problems: dict[str, str] | None = None) -> web.Response:
    context: Json = {"run": None, "follow": None, "session": None}
    if ctx.param("run"):
        run = await visible_run(ctx, ctx.param("run"))
        context = run_context(ctx, run) | {"earlier": await turns_before(ctx, run), "session": run.session_id}
    context |= {"agent": ctx.form.get("agent") or ctx.param("agent"), "problems": problems or {}}
    return ctx.render("playground", status, **context, request_id=secrets.token_hex(8))


async def send(ctx: PageContext) -> web.Response:
    """The form carries a request id, so sending it twice starts one run."""
    form, agent = ctx.form, ctx.form.get("agent", "")
    request_id, name = form.get("request_id", "")[:32] or secrets.token_hex(8), ctx.agent_name(agent)
    is_team = agent in ctx.service.runtime.catalog.teams
    asked: Json = {"team": name} if is_team else {"agents": [name], "strategy": "broadcast", "rounds": 1}
    asked |= {"prompt": form.get("message"), "session_id": form.get("session") or f"playground-{request_id}"}
    try:
        admitted = await ctx.operations.start(RunRequest.read(asked), request_id)
    except Invalid as error:
        path, message = error.problems[0]
        return await playground(ctx, 400, {"agent": message} if path else {"message": "write a message first"})
    except Refused as refusal:
        return await playground(
            ctx, refusal.http_status or 400, {"message": refusal.code.description.removesuffix(".")}
        )
    return ctx.redirect("/playground", run=admitted.run_id, agent=agent)


PAGES: list[Page] = [("GET", "/playground", playground, Role.user), ("POST", "/playground", send, Role.user)]
