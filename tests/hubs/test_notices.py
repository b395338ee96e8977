"""An app's `callback_url` hears of each change to its grants, signed as Standard Webhooks says."""

import asyncio
import base64
import hmac
import time
from types import SimpleNamespace

import orjson
import pytest
from aiohttp import web

from agentlog import limits
from tests.hubs.support import authorize, desk, refund, requirement
from tests.support.waiting import until

SECRET = "whsec_" + base64.b64encode(b"twenty-four bytes of key").decode()


@pytest.fixture
async def receiver(aiohttp_raw_server, monkeypatch):
    monkeypatch.setattr("agentlog.hubs.access.UPKEEP_SECONDS", 0.02)
    monkeypatch.setattr("agentlog.runtime.notices.sender.ROUND_SECONDS", 0.02)
    receiver = SimpleNamespace(heard=asyncio.Queue(), statuses=[])

    async def receive(request):
        receiver.heard.put_nowait((request.headers, await request.read()))
        return web.Response(status=receiver.statuses.pop(0) if receiver.statuses else 204)

    receiver.url = str((await aiohttp_raw_server(receive)).make_url("/notices"))
    return receiver


async def notice(receiver, secret=SECRET):
    headers, body = await receiver.heard.get()
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}"
    assert abs(int(headers["webhook-timestamp"]) - time.time()) < 60
    return headers["webhook-id"], orjson.loads(body)


async def owes_nothing(server):
    return not await server.runtime.store.query("SELECT * FROM notices")


async def authorized(serve, shop, model, **app):
    config = desk(model, shop.url, hub={"auth": "oauth"})
    config["apps"][0] |= app
    server = await serve(config)
    await authorize((await requirement(await server.partner()))["authorizationUrl"])
    return server


async def test_each_change_of_status_is_one_signed_notice(serve, shop, model, receiver):
    server = await authorized(serve, shop, model, callback_url=receiver.url, callback_secret=SECRET)
    model.script.append(lambda body: shop.provider.access_tokens.clear() or refund())
    await (await server.partner()).call("bot")
    await server.engine.hubs.revoke("acme-server", "pos", "admin:test")
    notices = sorted([(await notice(receiver))[1] for _ in range(3)], key=lambda n: n["timestamp"])
    assert [(n["type"], n["data"]["status"], n["data"]["reason"]) for n in notices] == [
        ("authorization.changed", "ACTIVE", "authorized"),
        ("authorization.changed", "REAUTH_REQUIRED", "rejected"),
        ("authorization.changed", "MISSING", "revoked"),
    ]
    assert notices[0]["data"].keys() == {"appId", "mcpHubId", "status", "reason", "expiresAt"}
    await until(lambda: owes_nothing(server))
    assert receiver.heard.empty()


async def test_a_notice_is_tried_again_after_a_restart_and_at_last_given_up(serve, shop, model, receiver, monkeypatch):
    monkeypatch.setattr(limits, "NOTICE_WAITS", (1.5, 0))
    receiver.statuses += [500, 302, 500]
    server = await authorized(serve, shop, model, callback_url=receiver.url)
    secret = server.runtime.notices.receivers.default_secret(server.engine.catalog.apps["acme-server"])
    first = await notice(receiver, secret)
    await server.restart()
    assert [await notice(receiver, secret) for _ in range(2)] == [first, first]
    await until(lambda: owes_nothing(server))
    assert receiver.heard.empty()


async def test_a_callback_given_over_http_passes_the_guard(serve, shop, model, receiver, caplog):
    server = await authorized(serve, shop, model)
    await server.change("apps", "acme-server", callback_url=receiver.url)
    await server.engine.hubs.revoke("acme-server", "pos", "admin:test")
    await until(lambda: "is a private address" in caplog.text)
    assert receiver.heard.empty()
