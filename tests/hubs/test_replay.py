"""Runs with tools replay from an export alone, however they ended."""

from agentlog.audit.replay import replay_stored
from tests.hubs.support import DROP, authorize, calls, desk, look, refund, requirement
from tests.support.servers import agentlog


async def verdict(server, result):
    return (await replay_stored(server.engine.store, result["runId"])).verdict


async def test_an_export_replays_with_no_catalog_and_no_network(hub, model, serve, tmp_path):
    server, file = await serve(desk(model, hub.url)), tmp_path / "run.jsonl"
    model.script += [calls(("look", {"order": "7"}), ("refund", {}), ("refund", {"order": "7"})), "Refunded."]
    await server.command("export", (await (await server.partner()).call("bot"))["runId"], "-o", file)
    sent = len(hub.methods), len(model.requests)
    status, out, errors = await agentlog("replay", file, "--json", "--data-dir", tmp_path / "empty")
    assert (status, "identical" in out) == (0, True), errors
    assert (len(hub.methods), len(model.requests)) == sent


async def test_an_unknown_outcome_and_a_drift_replay(hub, model, serve):
    server = await serve(desk(model, hub.url))
    partner = await server.partner()
    hub.script.append(DROP)
    model.script += [refund(), calls(("look", {"order": "7"}), ("refund", {"order": "7"}))]
    unknown = await partner.call("bot")
    hub.tools.pop("look")
    drifted = await partner.call("bot")
    assert (unknown["errorCode"], drifted["errorCode"]) == ("OUTCOME_UNKNOWN", "SKILL_DRIFTED")
    assert [await verdict(server, result) for result in (unknown, drifted)] == ["identical"] * 2


async def test_a_run_replays_while_it_is_paused_and_once_it_has_gone_on(shop, model, serve):
    server = await serve(desk(model, shop.url, hub={"auth": "oauth"}))
    partner = await server.partner()
    model.script += [look(), lambda body: shop.provider.access_tokens.clear() or refund(), "Refunded."]
    for status in ("authorization_required", "COMPLETED"):
        await authorize((await requirement(partner))["authorizationUrl"])
        result = await partner.call("bot", request_id="r1")
        assert (result["status"], await verdict(server, result)) == (status, "identical")
