"""Starting, stopping and dying."""

import asyncio
import signal

import pytest

from agentlog import limits
from agentlog.errors import UserError
from agentlog.log.location import Location
from tests.support.model import says
from tests.support.partner import frame_where, result_of
from tests.support.servers import offering
from tests.support.waiting import until


def heard(frame):
    return "Hel" in (frame.data or "")


async def test_an_interrupted_run_is_finished_unasked_with_the_definitions_it_was_accepted_with(serve, model):
    server = await serve(offering(model.agent(system_prompt="old")))
    model.hold()
    async with (await server.partner()).start("bot", token=1) as response:
        await frame_where(response, heard)
    await server.restart(offering(model.agent(system_prompt="new")))
    await until(lambda: not server.engine.driver.tasks)
    (run,) = await server.runs()
    assert run.status == "completed"
    assert model.requests[0] == model.requests[1]
    crashed, retried = (await server.record(run.id)).steps["answer"]
    assert (crashed.failed.envelope["reason"], retried.started.envelope["attempt"]) == ("crash", 2)


async def test_permissions_are_live(serve, model):
    server = await serve(offering(model.agent()))
    model.hold()
    async with (await server.partner()).start("bot", token=1) as response:
        await frame_where(response, heard)
    await server.change("apps", "acme-server", enabled=False)
    await server.restart()
    await until(lambda: not server.engine.driver.tasks)
    assert [run.code for run in await server.runs()] == ["AGENT_NOT_AVAILABLE"]
    assert len(model.requests) == 1


async def test_clean_restarts_use_up_none_of_a_runs_recoveries(serve, model):
    server = await serve(offering(model.agent()))
    partner, model.script = await server.partner(), [[asyncio.Event()]] * (limits.RECOVERIES + 3)
    async with partner.start("bot", "hi", "r1"):
        pass
    for attempt in range(1, limits.RECOVERIES + 4):
        await until(lambda attempt=attempt: len(model.requests) == attempt)
        await server.restart()
    assert (await partner.call("bot", "hi", "r1"))["answer"] == "re: hi"


async def test_a_run_that_keeps_dying_is_given_up(serve, model, monkeypatch):
    async def dies_first(self, records):
        pass

    monkeypatch.setattr("agentlog.engine.recovery.Recovery.hand_over", dies_first)
    server = await serve(offering(model.agent()))
    partner, model.default = await server.partner(), [asyncio.Event()]
    async with partner.start("bot", "hi", "r1"):
        pass
    for attempt in range(1, limits.RECOVERIES + 2):
        await until(lambda attempt=attempt: len(model.requests) == attempt)
        await server.restart()
    assert (await partner.call("bot", "hi", "r1"))["errorCode"] == "EXECUTION_FAILED"
    assert len(model.requests) == limits.RECOVERIES + 1


async def test_queued_turns_keep_their_order_across_a_restart(serve, model):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    same = {"conversationId": (await partner.call("bot", "1"))["conversationId"]}
    model.hold()
    async with partner.start("bot", "2", "r2", **same), partner.start("bot", "3", "r3", **same):
        await until(lambda: model.open)
    await server.restart()
    await partner.call("bot", "3", "r3", **same)
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["1", "re: 1", "2", "re: 2", "3"]


async def test_sigterm_drains_refuses_new_runs_and_leaves_the_rest_to_recovery(spawn, model):
    server = await spawn(offering(model.agent(), server={"drain_seconds": 2}))
    partner, release = await server.partner(), model.hold()
    model.hold()
    async with partner.start("bot", token=1) as quick:
        await frame_where(quick, heard)
        async with partner.start("bot", "slow", "r2", token=1) as slow:
            await frame_where(slow, heard)
        server.process.send_signal(signal.SIGTERM)

        async def refused():
            async with partner.start("bot") as response:
                return response.status == 503 and response.headers["Retry-After"]

        await until(refused)
        release.set()
        assert (await result_of(quick))["structuredContent"]["answer"] == "Hello"
    assert await server.process.wait() == 0
    assert server.log_file.read_text() == ""
    await server.restart()
    assert (await partner.call("bot", "slow", "r2"))["answer"] == "re: slow"


async def test_nothing_is_sent_or_shown_before_it_is_on_disk(serve, model):
    server = await serve(offering(model.agent()))
    partner, insert, disk = await server.partner(), server.engine.store.insert, asyncio.Event()

    async def slow_insert(batch):
        await disk.wait()
        return await insert(batch)

    await partner.call("bot")  # which stores the definitions, so that the next run waits only for its own events
    model.requests.clear()
    server.engine.store.insert = slow_insert
    headers = asyncio.ensure_future(partner.start("bot"))
    await until(lambda: any(journal.record.steps for journal in server.engine.driver.journals.values()))
    done, _ = await asyncio.wait([headers], timeout=0.2)
    assert (done, model.requests) == (set(), [])
    disk.set()
    assert (await result_of(await headers))["structuredContent"]["status"] == "COMPLETED"


async def test_a_timeout_cancels_the_call_even_while_the_model_keeps_it_alive(serve, model):
    server = await serve(offering(model.agent(timeout=0.3)))
    model.script = [[*[b": keep-alive\n\n", 0.05] * 200, *says("late")]]
    result = await (await server.partner()).call("bot")
    (attempt,) = (await server.record(result["runId"])).steps["answer"]
    assert (result["errorCode"], attempt.failed.envelope["reason"]) == ("EXECUTION_FAILED", "timeout")
    await until(lambda: not model.open, 5)


@pytest.mark.sqlite_only
async def test_a_second_server_on_the_same_folder_is_refused(serve):
    server = await serve(offering())
    status, _, errors = await server.command("serve", "--port", 0)
    assert (status, errors.strip()) == (2, f"another agentlog is running on {server.location.data_dir}")
    assert (await (await server.partner()).call("echo"))["status"] == "COMPLETED"


async def test_a_port_in_use_is_named(serve, tmp_path):
    port = int((await serve(offering())).url.rpartition(":")[2])
    with pytest.raises(UserError, match=f"cannot listen on 127.0.0.1:{port}: Address already in use"):
        await serve(location=Location(tmp_path / "other"), port=port)
