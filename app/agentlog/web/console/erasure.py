"""Erasure: a form, a preview of what would go and what would stay, and the act."""

from contextlib import suppress

from aiohttp import web
from pydantic import TypeAdapter

from agentlog import limits
from agentlog.audit.erasure_plan import ErasurePlan, PlanChanged, Scope, runs_in
from agentlog.catalog.problems import validate
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.runs import RunRow
from agentlog.web.console.auth import Page
from agentlog.web.console.context import PageContext, problems_of
from agentlog.web.tokens import Role

FILTERS = ("subject", "app", "company", "conversation", "session_id", "label", "q", "since", "until")
FIELDS = ("run", *FILTERS, "reason")
SAMPLE_RUNS = 5
_SCOPE = TypeAdapter(Scope)


async def form(ctx: PageContext, error: UserError | None = None) -> web.Response:
    problems = problems_of(error, FIELDS)
    return ctx.render("erasure/form", 400 if error else 200, problems=problems, reason_chars=limits.AUDIT_REASON_CHARS)


async def submit(ctx: PageContext) -> web.Response:
    """It is all sent by POST, so that a subject gets into no address, and so into no proxy's log.

    The preview's form has the digest of its runs. If others match now, it is shown again and nothing is erased.
    """
    if "edit" in ctx.form:
        return await form(ctx)
    given, previewed = ctx.fields(*FIELDS), ctx.form.get("previewed")
    try:
        scope = _scope(given)
        if previewed:
            with suppress(PlanChanged):
                done = await ctx.operations.erase(scope.model_copy(update={"previewed": previewed}))
                return ctx.render("erasure/done", plan=done)
        plan = await ctx.operations.plan_erasure(scope)
    except UserError as error:
        return await form(ctx, error)
    shown = {"plan": plan, "given": given, "newest": await _newest(ctx, scope, plan), "changed": bool(previewed)}
    return ctx.render("erasure/preview", 409 if previewed else 200, **shown)


async def _newest(ctx: PageContext, scope: Scope, plan: ErasurePlan) -> list[RunRow]:
    """A few of the runs that would go, by which to tell that the filters are right."""
    left, rows = {*plan.held, *plan.unfinished}, []
    async for row in runs_in(ctx.service.runtime.store, scope, ctx.operations.each):
        if not (row.erased or row.id in left):
            rows.append(row)
        if len(rows) == min(SAMPLE_RUNS, plan.runs):
            break
    return rows


def _scope(given: Json) -> Scope:
    if ("run" in given) == any(name in given for name in FILTERS):
        raise UserError("give either one run or some filters")
    return validate(_SCOPE, given | ({"label": [given["label"]]} if "label" in given else {}))


PAGES: list[Page] = [("GET", "/erasure", form, Role.admin), ("POST", "/erasure", submit, Role.admin)]
