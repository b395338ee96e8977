"""The tasks extension."""

import pytest
from aiohttp import web

from agentlog import limits
from tests.clients.stateless import PREFIX, Stateless
from tests.support.partner import result_of
from tests.support.servers import offering
from tests.support.waiting import until

METHODS = ("tasks/get", "tasks/update", "tasks/cancel")


@pytest.fixture
async def server(serve, model):
    return await serve(offering(model.agent()))


async def test_a_task_is_its_run_and_ends_with_the_result_of_the_call(server, model):
    partner, release = Stateless(server, tasks=True), model.hold()
    task = await partner.task("bot", "hi", "r1")
    assert (task["resultType"], task["status"], task["ttlMs"]) == ("task", "working", None)
    assert [run.id for run in await server.runs()] == [task["taskId"]]
    working = await partner.get(task)
    assert (working["resultType"], working["status"], "result" in working) == ("complete", "working", False)
    assert (await partner.task("bot", "hi", "r1"))["taskId"] == task["taskId"]
    release.set()
    done = await partner.finished(task)
    assert (done["status"], done["createdAt"]) == ("completed", task["createdAt"])
    assert done["result"] == await Stateless(server).task("bot", "hi", "r1", headers={"Accept": "application/json"})
    assert done["result"]["structuredContent"]["answer"] == "Hello"


async def test_a_task_outlives_a_killed_server(spawn, model):
    server = await spawn(offering(model.agent()))
    model.hold()
    partner = Stateless(server, tasks=True)
    task = await partner.task("bot", "hi")
    await until(lambda: model.requests)
    await server.restart()
    assert (await partner.finished(task))["result"]["structuredContent"]["answer"] == "re: hi"


async def test_a_failed_run_completes_its_task_with_an_error_result(server, model):
    model.script.append(web.json_response({}, status=400))
    partner = Stateless(server, tasks=True)
    done = await partner.finished(await partner.task("bot"))
    assert (done["status"], done["result"]["structuredContent"]["errorCode"]) == ("completed", "EXECUTION_FAILED")


async def test_an_erased_task_keeps_nothing_of_its_answer(serve):
    server = await serve(offering())
    partner = Stateless(server, tasks=True)
    task = await partner.finished(await partner.task("echo", "private"))
    assert (await server.command("erase", task["taskId"], "--yes"))[0] == 0
    erased = await partner.get(task)
    assert erased["result"]["structuredContent"]["errorCode"] == "RESULT_ERASED"
    assert "private" in str(task) and "private" not in str(erased)


async def test_a_refused_call_makes_no_task(server):
    result = await Stateless(server, tasks=True).task("bot", " ")
    assert (result["resultType"], result["structuredContent"]["errorCode"]) == ("complete", "INVALID_ARGUMENTS")


async def test_cancelling_a_task_twice_ends_its_run_once(server, model):
    model.hold()
    partner = Stateless(server, tasks=True)
    task = await partner.task("bot")
    for _ in range(2):
        _, body = await partner.ask("tasks/cancel", taskId=task["taskId"])
        assert body["result"].keys() == {"resultType", "_meta"}
        done = await partner.finished(task)
        assert (done["status"], "result" in done) == ("cancelled", False)
    assert [event.type for event in await server.events(task["taskId"])].count("run.ended") == 1
    assert done["_meta"]["agentlog/receipt"]["runId"] == task["taskId"]


async def test_a_streamed_call_is_cancelled_by_its_task_however_many_listen(server, model, monkeypatch):
    monkeypatch.setattr(limits, "RETRY_LISTENERS", 1)
    model.hold()
    partner = Stateless(server, tasks=True)
    async with Stateless(server).start("bot", "hi", "r1") as response:
        await partner.ask("tasks/cancel", taskId=(await partner.task("bot", "hi", "r1"))["taskId"])
        assert (await result_of(response))["structuredContent"]["errorCode"] == "EXECUTION_CANCELLED"


async def test_another_apps_task_is_as_unknown_as_one_that_never_was(server, model):
    release, owner, rival = model.hold(), Stateless(server, tasks=True), Stateless(server, "rival-server", tasks=True)
    task = await owner.task("bot")
    unknown = [(owner, name) for name in ("0" * 32, "catalog", f"{task['taskId']}.1", f"{task['taskId']}.{10**30}")]
    for partner, task_id in (rival, task["taskId"]), *unknown:
        for method in METHODS:
            _, body = await partner.ask(method, taskId=task_id)
            assert body["error"] == {"code": -32602, "message": "Task not found."}
    release.set()
    assert (await owner.finished(task))["status"] == "completed"


async def test_a_client_that_does_not_declare_tasks_cannot_use_them(server):
    task = await Stateless(server, tasks=True).task("bot")
    requests = [(method, {"taskId": task["taskId"]}) for method in METHODS]
    for method, params in *requests, ("subscriptions/listen", {"notifications": {"taskIds": [task["taskId"]]}}):
        status, body = await Stateless(server).ask(method, **params)
        assert (status, body["error"]["code"]) == (400, -32021)
        assert body["error"]["data"]["requiredCapabilities"] == {"extensions": {PREFIX + "tasks": {}}}


async def test_a_task_says_when_retention_may_take_its_result(serve):
    server = await serve(offering(server={"retention_days": 2}))
    assert (await Stateless(server, tasks=True).task("echo"))["ttlMs"] == 2 * 24 * 3600 * 1000
