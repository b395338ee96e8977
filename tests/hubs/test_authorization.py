"""Authorizing apps at a hub and a provider that we did not write."""

import asyncio
import time
from datetime import datetime

import pytest
from mcp.shared.auth import OAuthClientInformationFull
from yarl import URL

from agentlog import limits
from agentlog.log.event import DAY, now
from tests.hubs.support import authorize, calls, desk, look, new_browser, outcomes, refund, requirement, visit, way_back
from tests.support.waiting import until

OAUTH = {"auth": "oauth"}


@pytest.fixture
async def server(shop, model, serve):
    return await serve(desk(model, shop.url, hub=OAUTH))


async def link(server, app="acme-server"):
    return (await requirement(await server.partner(app)))["authorizationUrl"]


async def status(server, app="acme-server"):
    return (await requirement(await server.partner(app)))["status"]


def revoking(shop, reply):
    """A model's reply, just before which the provider revokes every token."""
    return lambda body: shop.provider.access_tokens.clear() or reply


async def paused(server, shop, model):
    await authorize(await link(server))
    model.script += [refund("1"), revoking(shop, refund("2"))]
    result = await (await server.partner()).call("bot", request_id="r1")
    assert result["executionStarted"]
    return result


async def test_a_run_is_refused_authorized_paused_by_a_401_and_completed_without_repeating_a_write(shop, model, spawn):
    server = await spawn(desk(model, shop.url, hub=OAUTH, limits={"runs_per_day": 1}), "--log-level", "info")
    acme, rival, seen = await server.partner(), await server.partner("rival-server"), []

    async def call(partner=acme):
        seen.append(await partner.call("bot", "refund both", "r1"))
        return seen[-1], seen[-1]["authorizationRequirements"][0]

    result, needs = await call()
    assert (result["status"], result["errorCode"]) == ("authorization_required", "MCP_AUTHORIZATION_REQUIRED")
    assert (needs["authType"], needs["status"], needs["authorized"]) == ("OAUTH2", "MISSING", False)
    assert needs["authorizationUrl"].startswith(f"{server.url}/openapi/v1/mcp/authorization/start?")
    assert await server.runs() == model.requests == []

    seen.append(await authorize(needs["authorizationUrl"]))
    needs = await requirement(acme)
    assert (needs["status"], needs["authorized"], "authorizationUrl" in needs) == ("ACTIVE", True, False)
    assert 3500 < datetime.fromisoformat(needs["expiresAt"]).timestamp() - time.time() <= 3600
    tokens = [*shop.provider.access_tokens]

    result, needs = await call(rival)
    assert (result["errorCode"], needs["status"], needs["expiresAt"]) == ("MCP_AUTHORIZATION_REQUIRED", "MISSING", None)

    model.script += [refund("1"), revoking(shop, refund("2")), "Both refunded."]
    first, needs = await call()
    assert (first["status"], first["executionStarted"]) == ("authorization_required", True)
    assert needs["status"] == "REAUTH_REQUIRED"
    assert shop.refunds == ["1"]
    assert (await call())[0]["errorCode"] == "MCP_AUTHORIZATION_REQUIRED"

    await server.restart()
    seen.append(await authorize(needs["authorizationUrl"]))
    assert [run.status for run in await server.runs()] == ["paused"]  # it never goes on by itself
    result, needs = await call()
    assert (result["answer"], result["runId"], needs["status"]) == ("Both refunded.", first["runId"], "ACTIVE")
    assert shop.refunds == ["1", "2"]
    assert len(model.requests) == 3
    assert outcomes(await server.record(result["runId"]))["answer/turn/2/tool/1"] == ["unauthorized", "ok"]
    assert (await call(rival))[1]["status"] == "MISSING"

    await server.stop()
    tokens += [*shop.provider.access_tokens, *shop.provider.refresh_tokens]
    tokens += [client.client_secret for client in shop.provider.clients.values() if client.client_secret]
    files = [server.log_file, *(file for file in server.location.data_dir.rglob("*") if file.is_file())]
    everything = b"".join(file.read_bytes() for file in files) + repr([seen, model.requests]).encode()
    assert len(tokens) >= 4 and b"refund both" in everything
    assert [token for token in tokens if token.encode() in everything] == []


async def test_parallel_calls_all_wait_out_a_pause_and_each_is_made_once(shop, model, server):
    await authorize(await link(server))
    model.script += [look(), revoking(shop, calls(*[("refund", {"order": o}) for o in "abc"])), "Done."]
    partner = await server.partner()
    assert (await partner.call("bot", request_id="r1"))["executionStarted"]
    await authorize(await link(server))
    results = await asyncio.gather(*(partner.call("bot", request_id="r1") for _ in range(5)))
    assert {result["answer"] for result in results} == {"Done."}
    assert sorted(shop.refunds) == ["a", "b", "c"]


async def test_a_paused_run_holds_no_slot_and_fails_when_its_conversation_moves_on(shop, model, serve):
    server = await serve(desk(model, shop.url, hub=OAUTH, limits={"concurrent_runs": 1}))
    result, partner = await paused(server, shop, model), await server.partner()
    await authorize(await link(server))
    assert (await partner.call("bot", conversationId=result["conversationId"]))["status"] == "COMPLETED"
    assert (await partner.call("bot", request_id="r1"))["errorCode"] == "EXECUTION_FAILED"
    assert shop.refunds == ["1"]


async def test_a_paused_run_fails_after_seven_days(shop, model, server, monkeypatch):
    await paused(server, shop, model)
    for days, expected in ((6, "paused"), (8, "failed")):
        monkeypatch.setattr("agentlog.engine.waits.now", lambda days=days: now() + days * DAY)
        await server.engine.waits.end_due()
        assert [run.status for run in await server.runs()] == [expected]


async def test_the_start_page_names_everyone_as_text_and_starts_nothing(shop, server, http):
    await server.change("apps", "acme-server", name="<script>till</script>")
    url = await link(server)
    async with http.get(url) as response:
        page = await response.text()
    assert "&lt;script&gt;till" in page and "<script>" not in page
    assert "<dd>acme</dd>" in page and "Point of sale" in page
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "null"}):
        async with http.post(url, headers=headers) as response:
            assert response.status == 403
    assert shop.provider.clients == {}


async def test_the_provider_is_sent_pkce_and_the_resource(shop, server, http):
    async with http.post(await link(server), allow_redirects=False) as response:
        query, cookie = URL(response.headers["Location"]).query, response.headers["Set-Cookie"]
    assert (query["code_challenge_method"], query["resource"]) == ("S256", shop.url)
    assert query["redirect_uri"] == f"{server.url}/openapi/v1/mcp/authorization/callback/pos"
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie


async def test_a_ticket_completes_at_most_once(server):
    url = await link(server)
    async with new_browser() as browser:
        trips = [await way_back(browser, url) for _ in range(3)]
        assert sorted(await asyncio.gather(*(visit(browser, trip) for trip in trips))) == [200, 400, 400]
    assert (await authorize(url))[0] == 400
    await server.engine.hubs.revoke("acme-server", "pos", "admin:test")
    assert (await authorize(url))[0] == 400


async def test_reloading_or_going_back_after_a_success_shows_that_success_while_the_grant_lasts(shop, server):
    url = await link(server)
    async with new_browser() as browser:
        back = await way_back(browser, url)
        for address in (back, back, url):
            async with browser.get(address) as page:
                assert (page.status, "Point of sale is connected" in await page.text()) == (200, True)
        assert len(shop.provider.access_tokens) == 1
        await server.engine.hubs.revoke("acme-server", "pos", "admin:test")
        assert [await visit(browser, address) for address in (back, url)] == [400, 400]


async def test_a_rate_limit_is_a_page_that_says_how_long_to_wait(server):
    url = await link(server)
    await server.change("apps", "acme-server", limits={"requests_per_minute": 1})
    async with new_browser() as browser:
        await way_back(browser, url)
        async with browser.post(url) as page:
            assert (page.status, page.content_type) == (429, "text/html")
            assert f"Wait {page.headers['Retry-After']} seconds" in await page.text()


async def test_a_ticket_dies_when_it_is_altered_expires_or_outlives_its_apps_secret(server, monkeypatch):
    url = await link(server)
    for altered in (url.replace("acme", "rival"), url[:-1], url.replace("~1", "~2"), url + "~é", url.split("?")[0]):
        assert (await authorize(altered))[0] == 400
    with monkeypatch.context() as patch:
        patch.setattr(limits, "TICKET_SECONDS", -2)
        assert (await authorize(await link(server)))[0] == 400
    await server.change("apps", "acme-server", secret="another-secret")
    assert (await authorize(url))[0] == 400


async def test_a_state_works_once_in_its_own_browser_also_after_a_restart(shop, server):
    async with new_browser() as browser, new_browser() as stranger:
        back = await way_back(browser, await link(server))
        cookies = browser.cookie_jar.filter_cookies(back)
        await server.restart()
        assert await visit(stranger, back) == 400
        assert await visit(browser, back.with_path(back.path + "2", keep_query=True)) == 400
        assert await status(server) == "MISSING"
        assert await visit(browser, back) == 200
        stranger.cookie_jar.update_cookies(cookies)
        assert await visit(stranger, back) == 400
    assert len(shop.provider.access_tokens) == 1


@pytest.mark.parametrize("change", [{"iss": "http://127.0.0.1:1"}, {"error": "access_denied"}, {"code": "wrong"}])
async def test_a_bad_return_grants_nothing_and_leaves_the_ticket_usable(shop, server, change):
    url = await link(server)
    async with new_browser() as browser:
        assert await visit(browser, (await way_back(browser, url)).update_query(change)) == 400
    assert (await status(server), shop.provider.access_tokens) == ("MISSING", {})
    assert (await authorize(url))[0] == 200


async def test_a_pre_registered_client_is_used_with_its_secret(shop, model, serve):
    hub = OAUTH | {"client_id": "ours", "client_secret": "our-client-secret", "issuer": shop.base}
    server = await serve(desk(model, shop.url, hub=hub))
    shop.provider.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        client_secret="our-client-secret",
        token_endpoint_auth_method="client_secret_post",
        redirect_uris=[server.engine.hubs.redirect_uri("pos")],
    )
    assert (await authorize(await link(server)))[0] == 200
    assert (
        [token.client_id for token in shop.provider.access_tokens.values()] == list(shop.provider.clients) == ["ours"]
    )
    await server.change("hubs", "pos", issuer="http://127.0.0.1:1")
    code, page = await authorize(await link(server, "rival-server"))
    assert code == 502 and "names the issuer" in page


async def secrets_stored(server):
    return len(await server.engine.store.query("SELECT name FROM secrets"))


async def test_an_expired_grant_is_never_refreshed(shop, model, server, monkeypatch):
    monkeypatch.setattr("fastmcp.server.auth.providers.in_memory.DEFAULT_ACCESS_TOKEN_EXPIRY_SECONDS", 3)
    monkeypatch.setattr("agentlog.hubs.access.UPKEEP_SECONDS", 0.05)
    await authorize(await link(server))
    await until(lambda: server.engine.catalog.grants.get("acme-server", "pos").recorded == "REAUTH_REQUIRED")
    result = await (await server.partner()).call("bot")
    assert (result["errorCode"], "runId" in result) == ("MCP_AUTHORIZATION_REQUIRED", False)
    assert result["authorizationRequirements"][0]["status"] == "REAUTH_REQUIRED"
    assert len(shop.provider.refresh_tokens) == 1
    assert await secrets_stored(server) == 0


async def test_an_admin_lists_and_revokes_grants(server):
    hubs, app = server.engine.hubs, server.engine.catalog.apps["acme-server"]
    await authorize(await link(server))
    assert [grant["status"] for grant in hubs.grants_of(app)] == ["ACTIVE"]
    assert list(await hubs.list_tools("pos")) == ["look", "refund"]
    assert [await hubs.revoke(app.id, "pos", "admin:test") for _ in range(2)] == [True, False]
    assert (await status(server), await secrets_stored(server)) == ("MISSING", 0)


async def test_a_grant_does_not_follow_its_hub_to_another_origin(shop, hub, server):
    await authorize(await link(server))
    await server.change("hubs", "pos", url=hub.url)
    assert await status(server) == "MISSING"
    await server.change("hubs", "pos", url=shop.url)
    assert await status(server) == "MISSING"

    async def dropped():
        return await secrets_stored(server) == 0

    await until(dropped)
    assert hub.headers == []


async def test_an_oauth_hub_is_pinned_and_drifts_for_each_app_apart(shop, model, server):
    await authorize(await link(server))
    await until(lambda: server.engine.catalog.pins.shapes["desk"])
    shop.mcp.local_provider.remove_tool("refund")

    @shop.mcp.tool
    async def refund(order: str, amount: int = 0) -> str:
        return "refunded"

    await authorize(await link(server, "rival-server"))
    model.script += [look(), look(), "Seen."]
    assert (await (await server.partner()).call("bot"))["errorCode"] == "SKILL_DRIFTED"
    assert (await (await server.partner("rival-server")).call("bot"))["answer"] == "Seen."
    assert [(drift.app, drift.tool) for drift in server.engine.hubs.drift("desk")] == [("acme-server", "refund")]
