"""Notices of runs, approvals and checkpoints, verified by the Standard Webhooks library."""

import asyncio
import time

import orjson
import pytest
from aiohttp import web
from standardwebhooks import Webhook

from agentlog import limits
from agentlog.log.events.catalog import CATALOG
from agentlog.log.events.hubs import GRANT_CHANGED, NOTICE_DELIVERED
from agentlog.log.location import Location
from agentlog.log.marks import Bookmark
from tests.hubs.support import desk, refund
from tests.hubs.test_notices import SECRET, owes_nothing
from tests.support.servers import offering
from tests.support.waiting import until


class Receiver:
    def __init__(self):
        self.heard, self.script = [], []  # each notice, with its path, id and time; the next responses

    async def receive(self, request):
        notice = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        self.heard.append(notice | {"path": request.path, "id": request.headers["webhook-id"], "at": time.time()})
        if request.path == "/stuck":
            await asyncio.Event().wait()
        return self.script.pop(0) if self.script else web.Response(status=204)

    def of(self, kind):
        return [notice for notice in self.heard if notice["type"] == kind]

    def told(self, config, app=0, path="/app"):
        config["apps"][app] |= {"callback_url": self.url + path, "callback_secret": SECRET, "notify_runs": True}
        return config


@pytest.fixture
async def receiver(aiohttp_raw_server, monkeypatch):
    monkeypatch.setattr("agentlog.runtime.notices.sender.ROUND_SECONDS", 0.02)
    monkeypatch.setenv("NOTICE_SECRET", SECRET)
    receiver = Receiver()
    receiver.url = str((await aiohttp_raw_server(receiver.receive)).make_url("")).rstrip("/")
    return receiver


async def test_an_app_hears_of_its_own_runs_and_the_operator_of_approvals(serve, model, hub, receiver):
    settings = {"approvals_url": f"{receiver.url}/ops", "notice_secret_env": "NOTICE_SECRET", "approval_seconds": 0.5}
    config = desk(model, hub.url, tools=[{"hub": "pos", "name": "refund", "risk": "high"}], server=settings)
    config["skills"][1]["tools"][0]["approval"] = "always"
    config["hubs"][0]["shared"] = True
    config["apps"][1] |= {"callback_url": f"{receiver.url}/rival", "callback_secret": SECRET}
    server = await serve(receiver.told(config))
    await (await server.partner("rival-server")).call("bot")
    model.script += [refund("hush"), "hush"]
    result = await (await server.partner()).call("bot", "hush", "r1")
    await until(lambda: len(receiver.heard) == 3)
    (approval,), (waiting,), (ended,) = map(receiver.of, ("approval.requested", "run.waiting", "run.ended"))
    ids = {name: result[name] for name in ("runId", "conversationId", "requestId")} | {"appId": "acme-server"}
    assert ended["data"] == ids | {"status": "COMPLETED", "errorCode": None}
    assert (waiting["path"], waiting["data"]["waitingFor"]) == ("/app", "approval")
    assert (approval["path"], approval["data"]["runId"]) == ("/ops", result["runId"])
    assert "hush" not in str(receiver.heard)


async def test_a_failure_after_a_write_says_so(serve, model, hub, receiver):
    server = await serve(receiver.told(desk(model, hub.url)))
    model.script += [refund(), web.Response(status=400)]
    await (await server.partner()).call("bot")
    (ended,) = await until(lambda: receiver.heard)
    assert {"status": "FAILED", "errorCode": "EXECUTION_FAILED", "sideEffects": "made"}.items() <= ended["data"].items()


async def test_each_checkpoint_is_sent_and_verifies_and_sending_calls_for_no_other(
    serve, receiver, tmp_path, monkeypatch
):
    monkeypatch.setattr("agentlog.audit.checkpoints.INTERVAL", 0.02)
    server = await serve(offering(server={"checkpoints_url": receiver.url, "notice_secret_env": "NOTICE_SECRET"}))
    await (await server.partner()).call("echo")
    end = await server.runtime.store.settled()
    await until(lambda: any(notice["data"]["until"] >= end - 1 for notice in receiver.heard))
    (tmp_path / "kept.json").write_bytes(orjson.dumps(receiver.heard[-1]["data"]))
    assert (await server.command("verify", "--checkpoint", tmp_path / "kept.json"))[0] == 0
    signed = [event.envelope for event in await server.events("checkpoints")]
    assert sorted((notice["data"] for notice in receiver.heard), key=lambda each: each["number"]) == signed


async def test_a_run_that_ended_just_before_a_kill_is_still_told(spawn, receiver):
    server = await spawn(receiver.told(offering()))
    result = await (await server.partner()).call("echo")
    await server.restart()
    await until(lambda: receiver.heard)
    assert receiver.heard[0]["data"]["runId"] == result["runId"]


async def test_retry_after_holds_all_of_a_receivers_notices_and_410_ends_them(serve, receiver, monkeypatch, caplog):
    monkeypatch.setattr(limits, "NOTICE_WAITS", (0, 0))
    receiver.script.append(web.Response(status=429, headers={"Retry-After": "1"}))
    server = await serve(receiver.told(receiver.told(offering()), 1, "/stuck"))
    await (await server.partner("rival-server")).call("echo")
    await until(lambda: receiver.heard)
    receiver.heard.clear()
    partner = await server.partner()
    await partner.call("echo")
    await until(lambda: "HTTP 429" in caplog.text)
    await partner.call("echo")
    await until(lambda: len(receiver.heard) == 3)
    first, *later = receiver.heard
    assert first["id"] in [notice["id"] for notice in later]
    assert min(notice["at"] for notice in later) - first["at"] >= 1

    await server.change("apps", "rival-server", callback_url=None)
    receiver.script.append(web.Response(status=410))
    await partner.call("echo")
    await until(lambda: "answered 410" in caplog.text)
    await server.restart()
    await partner.call("echo")
    await until(lambda: is_idle(server))
    assert len(receiver.heard) == 4
    await server.restart(receiver.told(offering(), path="/new"))
    await partner.call("echo")
    await until(lambda: receiver.heard[-1]["path"] == "/new")


async def is_idle(server):
    after, end = await Bookmark(server.runtime.store, "notices").unread(1)
    return after == end and await owes_nothing(server)


async def test_what_the_first_release_still_owed_is_sent(serve, receiver, location):
    server = await serve(receiver.told(offering()))
    await server.stop()
    async with location.open(write=True) as store:
        about = {"actor": "agentlog", "kind": "apps", "id": "acme-server"}
        for hub in ("owed", "delivered"):
            change = about | {"hub": hub, "status": "MISSING", "reason": "revoked"}
            event = await store.record(CATALOG, GRANT_CHANGED, change, {"token": None, "scopes": []})
        await store.record(CATALOG, NOTICE_DELIVERED, about | {"notice": event.seq}, {})
        await store.execute("DELETE FROM marks")
    await server.restart()
    await until(lambda: receiver.heard)
    await until(lambda: is_idle(server))
    assert [notice["data"]["mcpHubId"] for notice in receiver.heard] == ["owed"]


async def test_two_nodes_send_each_notice_once(serve, receiver, tmp_path, database_url, monkeypatch):
    monkeypatch.setenv("AGENTLOG_KEY", "A" * 43)
    config = receiver.told(offering())
    nodes = [await serve(config, location=Location(tmp_path / name, database_url)) for name in "ab"]
    await until(lambda: all(node.runtime.store.nodes == 2 for node in nodes))
    await until(lambda: is_idle(nodes[0]))
    runs = [(await (await node.partner()).call("echo"))["runId"] for node in nodes * 3]
    await until(lambda: is_idle(nodes[0]))
    assert sorted(notice["data"]["runId"] for notice in receiver.heard) == sorted(runs)


async def test_one_node_at_a_time_has_a_job_until_its_lease_ends(location, monkeypatch):
    async with location.open(write=True) as store:
        monkeypatch.setattr(type(store), "nodes", 2)
        one, other = Bookmark(store, "job"), Bookmark(store, "job")
        assert [await one.is_ours(), await other.is_ours(), await one.is_ours()] == [True, False, True]
        monkeypatch.setattr("agentlog.log.marks.now", lambda: int(time.time() + 61) * 10**6 + time.time_ns() % 999_983)
        assert [await other.is_ours(), await one.is_ours()] == [True, False]
