"""A command's operations give the same results in its own runtime and on the server that holds the folder."""

import pytest
from aiohttp import web

from agentlog.audit.checkpoints import is_covered
from agentlog.audit.erasure_plan import ErasurePlan, Scope
from agentlog.audit.fork import Changes
from agentlog.audit.source import Source
from agentlog.engine.team.runs import RunRequest
from agentlog.errors import UserError
from agentlog.log.search import RunFilter
from agentlog.runtime.local import LocalOperations
from agentlog.runtime.operations import Target, open_operations
from agentlog.runtime.queries import open_queries
from agentlog.runtime.remote import RemoteOperations
from tests.support.servers import offering
from tests.support.waiting import until

pytestmark = pytest.mark.sqlite_only  # on PostgreSQL, a command needs no server to write
HELLO = RunRequest.read({"prompt": "hi", "strategy": "broadcast", "rounds": 1})


@pytest.fixture(params=[LocalOperations, RemoteOperations])
async def operations(request, serve, model):
    server = await serve(offering(model.agent()))
    if request.param is LocalOperations:
        await server.stop()
    async with open_operations(Target(server.location), "run") as operations:
        assert type(operations) is request.param
        yield operations


async def result_of(operations, run_id):
    return [event async for event in operations.follow(run_id)][-1]["result"]


async def test_a_run_is_started_forked_found_erased_and_signed(operations, location):
    run_id = (await operations.start(HELLO)).run_id
    assert (await result_of(operations, run_id))["final"] == "re: hi"
    async with open_queries(location) as queries:
        source = await Source.stored(queries.store, run_id)
        fork_id = await operations.fork(source, Changes(at="round/1/bot", result="given"))
        assert (await result_of(operations, fork_id))["final"] == "given"
        erased = await operations.erase(Scope(run=run_id))
        assert (type(erased), erased.runs, erased.forks) == (ErasurePlan, 2, [fork_id])
        await operations.rebuild()
        await operations.sign()
        assert await is_covered(queries.store)
        found = (await queries.find(RunFilter(), 10)).runs
        assert [(run.id, bool(run.erased)) for run in found] == [(fork_id, True), (run_id, True)]


async def test_a_run_is_cancelled(operations, model):
    model.hold()
    run_id = (await operations.start(HELLO)).run_id
    await until(lambda: model.open)
    await operations.cancel(run_id)
    assert (await result_of(operations, run_id))["code"] == "EXECUTION_CANCELLED"


async def test_a_mistake_is_a_user_error(operations):
    with pytest.raises(UserError, match="unknown agent 'nobody'"):
        await operations.start(RunRequest.read({"prompt": "hi", "agents": ["nobody"]}))


async def test_the_folders_admin_token_is_not_sent_to_a_server_that_run_names(serve, aiohttp_server):
    server, authorizations = await serve(offering()), []

    async def refuse(request):
        authorizations.append(request.headers.get("Authorization"))
        return web.json_response({"error": "unauthorized"}, status=401)

    other = web.Application()
    other.router.add_post("/run", refuse)
    status, _, _ = await server.command("run", "hi", "--url", (await aiohttp_server(other)).make_url(""))
    assert server.location.admin_token()
    assert (status, authorizations) == (2, [None])
