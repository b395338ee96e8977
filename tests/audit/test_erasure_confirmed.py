"""An erasure that someone confirms takes the runs that they were shown, and no others."""

import asyncio

import click

from agentlog.audit import erasure
from tests.audit.support import WITH_TOKENS, cli, team_run
from tests.support.admin import Admin
from tests.support.servers import offering

SCOPE = {"subject": "7"}


async def erased(server):
    return {row.id for row in await server.runs() if row.erased}


async def test_the_command_erases_nothing_if_the_runs_change_while_it_asks(serve, monkeypatch):
    server, loop = await serve(offering(), **WITH_TOKENS), asyncio.get_running_loop()
    await team_run(server, **SCOPE)

    def confirm_after_another_run(*_, **__):
        return asyncio.run_coroutine_threadsafe(team_run(server, **SCOPE), loop).result()

    monkeypatch.setattr(click, "confirm", confirm_after_another_run)
    ran = await cli(server, "erase", "--subject", "7", "--token", "admin-token")
    assert (ran.status, "nothing was erased" in ran.err, await erased(server)) == (2, True, set())


async def test_the_api_takes_the_digest_of_a_preview(serve):
    server = await serve(offering(), **WITH_TOKENS)
    admin, first = Admin(server), await team_run(server, **SCOPE)
    stale = await admin.post("erasures/preview", SCOPE)
    second = await team_run(server, **SCOPE)
    status, _ = await admin.send("POST", "erasures", SCOPE | {"previewed": stale["digest"]})
    assert (status, await erased(server)) == (409, set())
    await admin.post("erasures", SCOPE | {"previewed": (await admin.post("erasures/preview", SCOPE))["digest"]})
    assert await erased(server) == {first, second}


async def test_a_run_that_ends_after_the_digest_was_compared_is_left(serve, monkeypatch):
    server = await serve(offering(), **WITH_TOKENS)
    admin, first, plan_erasure = Admin(server), await team_run(server, **SCOPE), erasure.plan_erasure
    preview = await admin.post("erasures/preview", SCOPE)

    async def plan_and_run_another(*arguments):
        plan = await plan_erasure(*arguments)
        await team_run(server, **SCOPE)
        return plan

    monkeypatch.setattr(erasure, "plan_erasure", plan_and_run_another)
    await admin.post("erasures", SCOPE | {"previewed": preview["digest"]})
    assert await erased(server) == {first}
