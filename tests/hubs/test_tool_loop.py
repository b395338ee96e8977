"""A model calls tools, turn by turn, and only those that its skills give it."""

import asyncio
import gc
import re
import uuid

import orjson
import pytest
from aiohttp import web

from agentlog import limits
from tests.hubs.support import ORDER, calls, desk, look, outcomes, rebuilt_requests, refund, text
from tests.support.model import DONE, chunk
from tests.support.waiting import until


@pytest.fixture
async def server(serve, hub, model):
    return await serve(desk(model, hub.url))


async def ask(server, **options):
    return await (await server.partner()).call("bot", **options)


def told(model, turn=-1):
    return [message["content"] for message in model.requests[turn]["messages"] if message["role"] == "tool"]


async def test_an_agent_looks_refunds_and_answers(hub, model, server):
    model.script += [look(), refund(), "Refunded."]
    result = await ask(server)
    assert result["answer"] == "Refunded."
    assert result["authorizationRequirements"] == [
        {"mcpHubId": "pos", "mcpHubName": "Point of sale", "authType": "NONE", "status": "ACTIVE"}
        | {"expiresAt": None, "authorized": True}
    ]
    assert hub.calls == [("look", {"order": "7"}), ("refund", {"order": "7"})]
    assert told(model) == ["look 7: done", "refund 7: done"]
    _, asked, answered, *_ = model.requests[-1]["messages"]
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert model.requests[0]["tools"][0]["function"] == {
        "name": "look",
        "description": "Look an order up.",
        "parameters": ORDER,
    }
    requests = await rebuilt_requests(server, result["runId"])
    assert [requests[f"answer/turn/{n}"] for n in (1, 2, 3)] == model.requests
    assert requests["answer/turn/2/tool/1"] == {"hub": "pos", "name": "refund", "arguments": {"order": "7"}}


async def test_each_text_is_stored_once_and_no_envelope_holds_any(hub, model, server):
    hub.script.append(text("a result that is long enough to refer to"))
    argument = "argument-from-the-model, which is longer than a reference to it would be"
    model.script += [look(argument), calls(("invented", {})), look(), "Done."]
    events = await server.events((await ask(server, message="the question"))["runId"])
    payloads, envelopes = (
        orjson.dumps([getattr(e, part) for e in events]).decode() for part in ("payload", "envelope")
    )
    for words in ("long enough to refer to", "argument-from-the-model"):
        assert payloads.count(words) == 1
    assert payloads.count("Look an order up") == 2  # shorter than a reference, so the first of four requests has a copy
    assert not re.search("argument-from|invented|long enough", envelopes)


async def test_the_calls_of_a_turn_run_together_and_are_told_in_order(hub, model, server):
    first = asyncio.Event()
    hub.script += [first]
    model.script += [calls(*[("look", {"order": order}) for order in "abc"]), "Done."]
    call = asyncio.create_task(ask(server))
    await until(lambda: len(hub.calls) == 3)
    first.set()
    await call
    assert told(model) == ["look a: done", "look b: done", "look c: done"]


@pytest.mark.parametrize(
    ("name", "arguments", "why"),
    [
        ("wipe", {}, "there is no tool named 'wipe'"),
        ("", {}, "there is no tool named ''"),
        ("refund", {"order": 7}, "$.order: 7 is not of type 'string'"),
        ("refund", "", "'order' is a required property"),
        ("refund", '{"order":', "not a whole, valid JSON object"),
        ("refund", '["7"]', "not a whole, valid JSON object"),
        ("refund", '{"order": "7", "amount": NaN}', "not a whole, valid JSON object"),
        ("refund", '{"order": "7", "id": 123456789012345678901234567890}', "not a whole, valid JSON object"),
    ],
)
async def test_a_bad_call_is_told_to_the_model_and_nothing_is_sent(hub, model, server, name, arguments, why):
    hub.tools["wipe"] = {"inputSchema": {"type": "object"}}
    model.script += [calls((name, arguments)), "Sorry."]
    result = await ask(server)
    assert result["answer"] == "Sorry."
    assert why in told(model)[0]
    assert hub.calls == []
    echoed = model.requests[-1]["messages"][1]["tool_calls"][0]["function"]
    assert echoed["name"] and isinstance(orjson.loads(echoed["arguments"]), dict)
    await rebuilt_requests(server, result["runId"])


async def test_arguments_go_as_they_are(hub, model, serve):
    hub.tools["refund"]["inputSchema"] = {"type": "object"}
    odd = {"note": None, "$text": [1], "名": "\u2028", "n": 2**63}
    model.script += [calls(("refund", ""), ("refund", odd)), "Done."]
    await ask(await serve(desk(model, hub.url)))
    assert sorted(hub.called("refund"), key=len) == [{}, odd]


async def test_a_bound_past_64_bits_does_not_spoil_a_listing(hub, model, serve):
    int64 = {"minimum": -9223372036854776000, "maximum": 9223372036854776000}  # as JavaScript writes them
    hub.tools["refund"]["inputSchema"] = {"type": "object", "properties": {"order": int64}}
    model.script += [refund(7), refund(-1e19), "Done."]
    await ask(await serve(desk(model, hub.url)))
    assert hub.called("refund") == [{"order": 7}]


async def test_a_remote_ref_is_never_fetched(hub, model, serve, aiohttp_raw_server):
    fetched = []

    async def schemas(request):
        fetched.append(request.path)
        return web.json_response({})

    url = (await aiohttp_raw_server(schemas)).make_url("/order.json")
    hub.tools["refund"]["inputSchema"] = {"type": "object", "properties": {"order": {"$ref": str(url)}}}
    model.script += [refund(), "Sorry."]
    await ask(await serve(desk(model, hub.url)))
    assert "schema cannot be applied" in told(model)[0]
    assert fetched == hub.calls == []


async def test_tool_names_are_unique_and_valid_across_hubs(hub, start_hub, model, serve):
    other, names = await start_hub(), ["look", "orders.get", "orders/get", "查询", "9" * 128]
    hub.tools = other.tools = {name: {"inputSchema": ORDER} for name in names}
    tools = [{"hub": "pos", "name": "look"}, *({"hub": "1.crm", "name": name} for name in names)]
    server = await serve(desk(model, hub.url, tools=tools, hubs=[{"id": "1.crm", "url": other.url}]))
    model.script += [lambda body: calls(*[(t["function"]["name"], {"order": "7"}) for t in body["tools"]]), "Done."]
    await ask(server)
    aliases = {tool["function"]["name"] for tool in model.requests[0]["tools"]}
    assert len(aliases) == 6
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", alias) for alias in aliases)
    assert [name for name, _ in hub.calls] == ["look"]
    assert sorted(name for name, _ in other.calls) == sorted(names)


async def test_a_model_that_never_stops_calling_is_stopped(hub, model, server, monkeypatch):
    monkeypatch.setattr(limits, "TOOL_TURNS", 4)
    model.default = lambda body: look()
    result = await ask(server)
    assert result["errorCode"] == "EXECUTION_FAILED"
    assert "after 4 turns" in (await server.record(result["runId"])).ended.payload["detail"]
    assert (len(model.requests), len(hub.calls)) == (4, 3)


async def test_too_many_calls_in_a_turn_send_none(hub, model, server):
    model.script.append(calls(*[("refund", {"order": "7"})] * (limits.CALLS_PER_TURN + 1)))
    assert (await ask(server))["errorCode"] == "EXECUTION_FAILED"
    assert hub.calls == []


async def test_results_of_every_kind_reach_the_model_as_text(hub, model, server):
    hub.script += [
        text("no such order", isError=True),
        {"content": [], "structuredContent": {"total": 5}},
        {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}]},
        text("x" * (limits.TOOL_RESULT_CHARS + 1)),
    ]
    model.script += [look(), look(), look(), look(), "Done."]
    await rebuilt_requests(server, (await ask(server))["runId"])
    error, structured, image, long = told(model)
    assert (error, structured, image) == ("Error: no such order", '{"total":5}', "[Left out: image content.]")
    assert long.endswith(f"x\n[Cut: the whole result has {limits.TOOL_RESULT_CHARS + 1} characters.]")


async def test_progress_shows_no_tool_traffic(hub, model, server):
    model.script += [look("secret-order"), "Done."]
    async with (await server.partner()).start("bot", token=1) as response:
        wire = await response.text()
    assert "Done." in wire
    assert not re.search("secret-order|look", wire)


async def test_a_fallback_goes_on_from_what_tools_have_done(hub, model, serve):
    backends = [model.agent(model=name, retries=0) for name in ("first", "second")]
    agent = {"name": "bot", "kind": "fallback", "backends": backends, "skills": ["desk"]}
    server = await serve(desk(model, hub.url, agent))
    model.script += [calls(("refund", {"order": "7"}), reasoning_content="hm"), web.Response(status=500), "Refunded."]
    result = await ask(server)
    assert result["answer"] == "Refunded."
    assert hub.called("refund") == [{"order": "7"}]
    assert told(model) == ["refund 7: done"]
    assert ["reasoning_content" in request["messages"][1] for request in model.requests[1:]] == [True, False]
    await rebuilt_requests(server, result["runId"])


async def test_a_team_lists_each_hub_once_and_pins_each_skill_once(hub, model, serve):
    agents = [model.agent("a", skills=["desk"]), model.agent("b", skills=["desk", "more"])]
    more = {"id": "more", "published": True, "tools": [{"hub": "pos", "name": "look"}]}
    team = {"name": "both", "strategy": "broadcast", "agents": ["a", "b"]}
    server = await serve(desk(model, hub.url, *agents, skills=[more], teams=[team]))
    model.default = lambda body: "Seen." if len(body["messages"]) > 1 else look(body["model"])
    result = await (await server.partner()).call("both")
    assert len(result["authorizationRequirements"]) == 1
    record = await server.record(result["runId"])
    assert outcomes(record)["tools/desk"] == ["ok"]
    started = [attempts[0].started.envelope for attempts in record.steps.values()]
    assert {s["agent"]: s.get("writes") for s in started if s["kind"] == "tool"} == {"a": None, "b": True}
    await rebuilt_requests(server, result["runId"])


async def test_replies_with_tools_are_never_cached(hub, model, serve):
    server = await serve(desk(model, hub.url, model.agent(skills=["desk"], cache=True)))
    model.script += [refund(), "One.", refund(), "Two."]
    assert [(await ask(server))["answer"] for _ in range(2)] == ["One.", "Two."]


async def test_a_skill_that_is_disabled_in_mid_run_sends_nothing_more(hub, model, serve):
    server, release = await serve(desk(model, hub.url, model.agent(skills=["desk", "basic"]))), asyncio.Event()
    model.script += [[release, *refund()], "Sorry."]
    call = asyncio.create_task(ask(server))
    await until(lambda: model.requests)
    await server.change("skills", "desk", enabled=False)
    release.set()
    await call
    assert hub.calls == []
    assert told(model) == ["Error: tool 'refund' is no longer allowed"]


@pytest.mark.parametrize(
    "own", [{"reasoning_content": "think"}, {"reasoning_content": ""}, {"extra_content": {"google": {"sig": "s"}}}]
)
async def test_a_providers_own_fields_go_back_to_it_after_a_restart(hub, model, server, own):
    call = {"index": 0, "id": "c1", "function": {"name": "look", "arguments": '{"order":"7"}'}, "extra_content": [1]}
    model.script += [[chunk(**own), chunk(tool_calls=[call], finish="tool_calls"), DONE], [asyncio.Event()], "Done."]
    async with (await server.partner()).start("bot", request_id="r1"):
        await until(lambda: len(model.requests) == 2)
    await server.restart()
    assert (await ask(server, request_id="r1"))["answer"] == "Done."
    sent_back = model.requests[2]["messages"][1]
    assert sent_back.items() >= own.items()
    assert sent_back["tool_calls"][0]["extra_content"] == [1]
    assert len(hub.calls) == 1


async def test_a_run_with_tools_is_freed_without_a_collection(server, model):
    """Collections are set off by the number of objects, and tools' long results are few objects."""
    model.script += [look(), refund(), "Done."]
    message = uuid.uuid4().hex
    gc.disable()
    try:
        assert (await ask(server, message=message))["answer"] == "Done."
        await until(lambda: not any(type(one) is dict and one.get("text") == message for one in gc.get_objects()), 3)
    finally:
        gc.enable()
