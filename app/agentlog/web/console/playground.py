"""The playground: talk to an agent or a team, and watch it work. Each conversation is a session of the team API."""

from hashlib import sha256
from typing import get_args

import orjson
from aiohttp import web

from agentlog.catalog.entries import Strategy, Team
from agentlog.catalog.problems import Invalid, Problem
from agentlog.engine.team.runs import RunRequest
from agentlog.errors import Code, Refused
from agentlog.log.conversations import latest_turns
from agentlog.log.events import Json
from agentlog.log.runs import last_turn
from agentlog.projections.view import RunView
from agentlog.web.auth import require_role
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.console.run_access import (
    PAGE_TURNS,
    listed,
    run_context,
    turns_before,
    visible,
    visible_row,
    visible_run,
)
from agentlog.web.tokens import Role

PAGE_CONVERSATIONS = 15


async def playground(ctx: PageContext, status: int = 200, refusal: Refused | Invalid | None = None) -> web.Response:
    runtime, first = ctx.service.runtime, ctx.number("first")
    own = await latest_turns(runtime.store, ctx.caller.name, PAGE_CONVERSATIONS + 1, first)
    context = await _conversation(ctx) if ctx.param("run") else {"run": None, "obstacle": None}
    return ctx.render(
        "playground/page",
        status,
        **context,
        conversations=await listed(ctx, own[:PAGE_CONVERSATIONS]),
        first=first,
        most=PAGE_CONVERSATIONS,
        has_older=len(own) > PAGE_CONVERSATIONS,
        callees=[callee for callee in runtime.catalog.named.values() if callee.enabled],
        with_tools=_callees_with_tools(ctx),
        strategies=get_args(Strategy),
        code=refusal.code if isinstance(refusal, Refused) else None,
        problem=refusal.problems[0].message if isinstance(refusal, Invalid) else None,
    )


async def _conversation(ctx: PageContext) -> Json:
    """The newest turns of the named run's conversation or, with `earlier`, those up to that run."""
    named = await visible_row(ctx, ctx.param("run"))
    newest = await last_turn(ctx.service.runtime.store, named.conversation) or named
    shows_newest = not ctx.param("earlier") and await visible(ctx, [newest])
    run = await visible_run(ctx, (newest if shows_newest else named).id)
    turns = [*await turns_before(ctx, run), run]
    unfinished = [turn for turn in turns if isinstance(turn, RunView) and not turn.ended]
    return {
        "run": run,
        "turns": turns,
        "page_turns": PAGE_TURNS,
        "newest": newest,
        "queued": [turn.id for turn in unfinished[1:]],
        "follow": run_context(ctx, unfinished[0])["follow"] if unfinished else None,
        "obstacle": await _obstacle(ctx, run),
    }


async def _obstacle(ctx: PageContext, run: RunView) -> str | None:
    """Why the caller cannot add a turn, if they cannot."""
    if run.erased:
        return "Its last turn has been erased."
    if not run.session_id:
        return "It was not begun in the playground or the team API."
    if run.app and not (ctx.may("admin") and run.owner == ctx.caller.name):
        return "It runs as an app, so only the admin who began it can add to it."
    session = await ctx.service.runtime.teams.sessions.find(run.session_id)
    return None if session and session.conversation == run.conversation else "Its session has expired or been deleted."


def _callees_with_tools(ctx: PageContext) -> set[str]:
    """By name."""
    catalog = ctx.service.runtime.catalog
    agents = {agent.name for agent in catalog.agents.values() if catalog.has_tools(agent)}
    return agents | {team.name for team in catalog.teams.values() if agents.intersection(team.agents)}


async def send(ctx: PageContext) -> web.Response:
    """The key is a digest of the form, so sending it again, as after a lost answer, finds the same run."""
    key, continues = sha256(orjson.dumps(list(ctx.form.items()))).hexdigest()[:32], None
    asked: Json = {"session_id": f"playground-{key}", "app": ctx.form.get("app") or None}
    if after := ctx.form.get("after"):
        earlier = await visible_run(ctx, after)
        asked, continues = {"session_id": earlier.session_id, "app": earlier.app}, earlier.conversation
    if asked["app"]:
        require_role(ctx.service, ctx.request, ctx.caller, Role.admin, "console")
    try:
        request = RunRequest.read(asked | _message(ctx, asked["app"]))
        admitted = await ctx.operations.start(request, key, continues)
    except Invalid as error:
        return await playground(ctx, 400, error)
    except Refused as refusal:
        return await playground(ctx, refusal.http_status or 409, refusal)
    return ctx.redirect("/playground", run=admitted.run_id)


def _message(ctx: PageContext, app_id: str | None) -> Json:
    """What to say, and to whom, as the team API takes it."""
    catalog, prompt, callee_id = ctx.service.runtime.catalog, ctx.form.get("message", ""), ctx.form.get("agent", "")
    callee = catalog.agents.get(callee_id) or catalog.teams.get(callee_id) or catalog.named.get(callee_id)
    if not (callee and prompt.strip()):
        raise Invalid([Problem((), "write a message first" if callee else "choose an agent or a team")])
    if (app := catalog.apps.get(app_id or "")) and callee.id not in catalog.offers(app):
        raise Refused(Code.AGENT_NOT_AVAILABLE)  # the team API would call it unknown, and the page has just listed it
    if isinstance(callee, Team):
        return {"prompt": prompt, "team": callee.name, **ctx.fields("strategy")}
    return {"prompt": prompt, "agents": [callee.name], "strategy": "broadcast", "rounds": 1}


PAGES: list[Page] = [("GET", "/playground", playground, Role.user), ("POST", "/playground", send, Role.user)]
