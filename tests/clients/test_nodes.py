"""The next request may reach another node."""

from agentlog.log.location import Location
from tests.clients.stateless import Stateless
from tests.support.servers import offering
from tests.support.waiting import until


async def test_any_node_answers_for_a_task_and_cancels_it(serve, model, tmp_path, database_url):
    config = offering(model.agent())
    nodes = [await serve(config, location=Location(tmp_path / name, database_url)) for name in "ab"]
    here, there = (Stateless(node, tasks=True) for node in nodes)
    release = model.hold()
    kept = await here.task("bot", "hi", "r1")
    await until(lambda: model.open == 1)
    model.hold()
    dropped = await here.task("bot", "hi", "r2")
    await until(lambda: model.open == 2)
    assert (await there.get(kept))["status"] == "working"
    assert (await there.task("bot", "hi", "r1"))["taskId"] == kept["taskId"]
    await there.ask("tasks/cancel", taskId=dropped["taskId"])
    assert (await there.finished(dropped))["status"] == "cancelled"
    release.set()
    assert await there.finished(kept) == await here.get(kept)
    assert (await there.get(kept))["result"]["structuredContent"]["answer"] == "Hello"
