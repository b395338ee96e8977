"""The inbox: approvals that are waiting, and writes whose outcome is unknown."""

from aiohttp import web

from agentlog import limits
from agentlog.catalog.problems import validate
from agentlog.errors import NotDecided
from agentlog.log.events import Json
from agentlog.log.runs import find_run
from agentlog.web.admin.decisions import APPROVALS, DECISION, DOUBTS, REVIEW, id_of
from agentlog.web.admin.inbox import Inbox
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext
from agentlog.web.tokens import Role

PAGE_ITEMS = 25


def _inbox(ctx: PageContext) -> Inbox:
    return Inbox(ctx.service, ctx.caller, ctx.request.remote, "console")


async def index(ctx: PageContext) -> web.Response:
    def page(name: str) -> Json:
        return {"limit": PAGE_ITEMS, "cursor": ctx.param(name) or None}

    approvals = await _inbox(ctx).approvals(validate(APPROVALS, page("approvals")))
    outcomes = await _inbox(ctx).doubts(validate(DOUBTS, page("outcomes")))
    return ctx.render("inbox/index", approvals=approvals, outcomes=outcomes)


async def approval(ctx: PageContext, refusal: NotDecided | None = None) -> web.Response:
    return await _item_page(ctx, "approval", await _inbox(ctx).approval(*id_of(ctx.request)), refusal)


async def decide(ctx: PageContext) -> web.Response:
    run_id, seq = id_of(ctx.request)
    try:
        decided = await _inbox(ctx).decide(run_id, seq, validate(DECISION, ctx.fields("decision", "reason")))
    except NotDecided as refusal:
        return await approval(ctx, refusal)
    return ctx.redirect("/inbox", done=decided["status"])


async def outcome(ctx: PageContext, refusal: NotDecided | None = None) -> web.Response:
    return await _item_page(ctx, "outcome", await _inbox(ctx).doubt(*id_of(ctx.request)), refusal)


async def review(ctx: PageContext) -> web.Response:
    run_id, seq = id_of(ctx.request)
    try:
        await _inbox(ctx).review(run_id, seq, validate(REVIEW, ctx.fields("happened", "reason")))
    except NotDecided as refusal:
        return await outcome(ctx, refusal)
    return ctx.redirect("/inbox", done="reviewed")


async def _item_page(ctx: PageContext, kind: str, item: Json, refusal: NotDecided | None) -> web.Response:
    row = await find_run(ctx.service.runtime.store, item["run_id"])
    assert row
    return ctx.render(
        f"inbox/{kind}",
        refusal.http_status if refusal else 200,
        item=item,
        run=await ctx.operations.summary(row),
        refusal=refusal,
        reason_chars=limits.REASON_CHARS,
    )


PAGES: list[Page] = [
    ("GET", "/inbox", index, Role.operator),
    ("GET", "/inbox/approvals/{id}", approval, Role.operator),
    ("POST", "/inbox/approvals/{id}", decide, Role.operator),
    ("GET", "/inbox/outcomes/{id}", outcome, Role.operator),
    ("POST", "/inbox/outcomes/{id}", review, Role.operator),
]
