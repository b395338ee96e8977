"""A call that needs approval waits, durably, for a named person."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from agentlog.catalog.config import load_config, parse_config
from agentlog.catalog.problems import Invalid
from agentlog.engine.run import together
from agentlog.engine.strategies import STRATEGIES
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.log.event import DAY, now
from agentlog.log.location import Location
from agentlog.projections.record import Record
from agentlog.web.console.form_values import filled, submitted
from tests.audit.support import cli, files_holding
from tests.clients.stateless import Stateless
from tests.hubs.support import calls
from tests.people.support import SMALL, as_person, bearer, decide, guarded_desk, reaching, refunded, refunds, waiting
from tests.support.admin import TOKENS, Admin
from tests.support.partner import frame_where, result_of
from tests.support.waiting import until
from tests.team.support import Api

CALL = "answer/turn/1/tool/1"


@pytest.fixture(autouse=True)
def quick_waits(monkeypatch):
    monkeypatch.setattr("agentlog.runtime.jobs.WAITS_SECONDS", 0.02)


def told(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


async def start_and_leave(server, count=1, request_id="r1"):
    async with (await server.partner()).start("bot", request_id=request_id):
        return await waiting(server, count)


async def result(server, request_id="r1"):
    return await (await server.partner()).call("bot", request_id=request_id)


async def test_a_large_refund_waits_through_a_kill_is_sent_once_and_is_proved_offline(
    hub, model, spawn, serve, tmp_path
):
    config = guarded_desk(model, hub)
    model.script += [refunds(50), "Small.", refunds(5000), "Large."]
    doomed = await spawn(config)
    assert (await result(doomed, "small"))["answer"] == "Small."
    async with (await doomed.partner()).start("bot", request_id="r1", token="p") as stream:
        frame = await frame_where(stream, lambda frame: frame.json.get("params", {}).get("message") == "waiting")
        await doomed.stop()

    server = await serve(config)
    (approval,) = await waiting(server)
    assert (approval["tool"], approval["arguments"], refunded(hub)) == ("refund", {"order": "7", "amount": 5000}, [50])
    assert not server.engine.driver.tasks
    assert approval["id"] in (await cli(server, "approvals")).out
    assert "named person" in (await cli(server, "approvals", "approve", approval["id"])).err
    async with (await server.partner()).resume(frame.id) as resumed:
        ran = await cli(
            server, "approvals", "approve", approval["id"], "--reason", "checked", "--token", "olga-own-token"
        )
        assert "Approved by person:olga" in ran.out
        assert (await result_of(resumed))["structuredContent"]["answer"] == "Large."
    assert ((await result(server))["answer"], refunded(hub)) == ("Large.", [50, 5000])

    file = tmp_path / "run.jsonl"
    async with server.http.get(
        f"{server.url}/admin/v1/runs/{approval['run_id']}/export", headers=bearer("ada")
    ) as sent:
        file.write_bytes(await sent.read())
    digest = (await server.record(approval["run_id"])).steps[CALL][-1].started.payload["digest"]
    await server.stop()
    (proof,) = [line for line in (await cli(None, "verify", file, "--json")).json["proved"] if "approved" in line]
    assert "approved by person:olga" in proof
    assert digest in proof
    assert (await cli(None, "replay", file)).status == 0
    assert "approved by person:olga: checked" in (await cli(None, "trace", file)).out


def rule(approval):
    config = {"hubs": [{"id": "h", "url": "http://127.0.0.1:1"}]}
    skill = {"id": "s", "tools": [{"hub": "h", "name": "t", "approval": approval}]}
    return parse_config(config | {"skills": [skill]}).skills[0].tools[0].approval


AT_MOST = {"properties": {"amount": {"maximum": 100}}}


@pytest.mark.parametrize(
    "schema",
    [
        AT_MOST,
        {"anyOf": [AT_MOST, {"properties": {"test": {"const": True}}}]},
        {"not": {"properties": {"amount": {"exclusiveMinimum": 100}}}},
        {"not": {"not": AT_MOST}},
        {"if": AT_MOST, "then": True, "else": False},
        {"$ref": "#/$defs/small", "$defs": {"small": AT_MOST}},
    ],
)
def test_unless_fails_closed(schema):
    def passes(arguments):
        return not any(ArgumentChecker().problems(each, arguments) for each in rule({"unless": schema}).schemas())

    assert passes({"amount": 50})
    for amount in (5000, "5000", "50", None, True, [5000], {"value": 5000}):
        assert not passes({"amount": amount}), amount
    assert not passes({})


def test_a_rule_that_would_check_nothing_is_refused_and_yaml_keeps_its_numbers(tmp_path):
    with pytest.raises(Invalid, match="did you mean 'maximum'"):
        rule({"unless": {"properties": {"amount": {"maximun": 100}}}})
    for approval in ("never", True, {}, {"unless": {}}, {"unless": {"properties": {"amount": None}}}):
        with pytest.raises(Invalid):
            rule(approval)
    file = tmp_path / "config.yaml"
    tool = "{hub: h, name: t, approval: {unless: {properties: {amount: {maximum: 100}}}}}"
    file.write_text(f"hubs: [{{id: h, url: 'http://127.0.0.1:1'}}]\nskills: [{{id: s, tools: [{tool}]}}]")
    assert load_config(file).skills[0].tools[0].approval.unless == AT_MOST


async def test_several_wait_at_once_and_each_refusal_reaches_the_model(hub, model, serve, monkeypatch):
    server = await serve(guarded_desk(model, hub), tokens=TOKENS)
    model.script += [refunds(1000, "2000", 3000, 40), "Done."]
    listed = {approval["arguments"]["amount"]: approval for approval in await start_and_leave(server, 3)}
    page = await Admin(server).get("approvals?limit=2&app=acme-server")
    assert len((await Admin(server).get(f"approvals?cursor={page['next']}"))["approvals"]) == 1
    assert (await Admin(server).send("POST", f"approvals/{listed[1000]['id']}", {"decision": "approve"}))[0] == 403
    assert (await decide(server, listed[1000], name="uma"))[0] == 403
    assert (await decide(server, listed[1000]))[1]["decided_by"] == "person:olga"
    await until(lambda: refunded(hub) == [40, 1000])
    assert (await decide(server, listed["2000"], "reject", reason="not a number"))[0] == 200
    assert (await decide(server, listed["2000"], name="omar"))[0] == 409
    run_id = (await reaching(server, listed[3000]["run_id"], "paused")).id
    await server.runtime.store.rebuild()
    assert [approval["id"] for approval in await waiting(server)] == [listed[3000]["id"]]
    assert (await cli(server, "replay", run_id)).status == 0

    for module in ("waits", "decisions"):
        monkeypatch.setattr(f"agentlog.engine.{module}.now", lambda: now() + DAY)
    assert (await decide(server, listed[3000]))[0] == 409
    assert (await result(server))["answer"] == "Done."
    assert refunded(hub) == [40, 1000]
    assert "rejected this call: not a number" in told(model)[1]
    assert "nobody gave it in time" in told(model)[2]
    assert (await cli(server, "replay", run_id)).status == 0


async def test_an_apps_waits_are_capped_and_a_cancelled_run_withdraws_its_own(hub, model, serve):
    server = await serve(guarded_desk(model, hub, "always", limits={"waiting_approvals": 1}))
    model.script += [refunds(1), refunds(2), "Later, then."]
    (approval,) = await start_and_leave(server)
    assert (await result(server, "r2"))["answer"] == "Later, then."
    assert "too many approvals" in told(model)[0]
    await reaching(server, approval["run_id"], "paused")
    client = Stateless(server, tasks=True)
    task = await client.task("bot", "hello", "r1")
    assert (await client.ask("tasks/get", taskId=task["taskId"]))[1]["result"][
        "statusMessage"
    ] == "Waiting for approval."
    await client.ask("tasks/cancel", taskId=task["taskId"])
    await waiting(server, 0)
    assert await decide(server, approval) == (409, {"error": "it is no longer waiting: withdrawn"})
    assert ((await result(server))["status"], hub.calls) == ("CANCELLED", [])
    assert (await cli(server, "replay", approval["run_id"])).status == 0


async def test_a_later_turn_queues_and_does_not_keep_the_last_slot_from_the_approved_one(hub, model, serve):
    server = await serve(guarded_desk(model, hub, limits={"concurrent_runs": 1}))
    model.script += [refunds(5000), "First.", "Second."]
    (approval,) = await start_and_leave(server)
    conversation = (await reaching(server, approval["run_id"], "paused")).accepted.envelope["conversation"]
    async with (await server.partner()).start("bot", "next", conversationId=conversation) as second:
        await decide(server, approval)
        assert (await result_of(second))["structuredContent"]["answer"] == "Second."


@pytest.mark.parametrize("change", ["app", "tool", "schema"])
async def test_permissions_and_drift_are_checked_again_after_the_wait(hub, model, serve, change):
    server = await serve(guarded_desk(model, hub))
    model.script += [calls(("look", {"order": "7"})), refunds(5000), "Done."]
    (approval,) = await start_and_leave(server)
    if change == "app":
        await server.change("apps", "acme-server", enabled=False)
    elif change == "tool":
        await server.change("skills", "desk", tools=[{"hub": "pos", "name": "look", "risk": "read"}])
        await as_person(server, "ada").post("skills/desk/publish")
    else:
        hub.tools["refund"] = hub.tools["refund"] | {"inputSchema": {"type": "object"}}
    await decide(server, approval)
    record = await reaching(server, approval["run_id"], "completed" if change == "tool" else "failed")
    assert record.code == {"app": "AGENT_NOT_AVAILABLE", "tool": None, "schema": "SKILL_DRIFTED"}[change]
    assert not refunded(hub)


async def test_the_strictest_skill_wins_even_if_it_came_after_the_run_began(hub, model, serve):
    strict = {"id": "strict", "published": True, "tools": [{"hub": "pos", "name": "refund", "approval": "always"}]}
    server = await serve(guarded_desk(model, hub, SMALL, skills=[strict]))
    go_on = asyncio.Event()
    model.script += [refunds(10), [go_on, *refunds(20)], "Done."]
    async with (await server.partner()).start("bot", request_id="r1"):
        await until(lambda: len(model.requests) == 2)
    await server.change("agents", server.engine.catalog.named["bot"].id, skills=["desk", "strict"])
    go_on.set()
    (approval,) = await waiting(server)
    assert refunded(hub) == [10]
    await decide(server, approval)
    assert ((await result(server))["answer"], refunded(hub)) == ("Done.", [10, 20])
    assert (await cli(server, "replay", approval["run_id"])).status == 0


async def test_a_forks_live_write_needs_a_new_approval_from_someone_else(hub, model, serve):
    server = await serve(guarded_desk(model, hub))
    model.script += [refunds(5000), "Done.", "Reused.", "Again."]
    (first,) = await start_and_leave(server)
    await decide(server, first)
    await result(server)
    ada, forks = as_person(server, "ada"), f"runs/{first['run_id']}/forks"
    _, reusing = await ada.send("POST", forks, {"at": "answer/turn/2", "allow_writes": True})
    assert (await reaching(server, reusing["run_id"], "completed")).answer == "Reused."
    _, fork = await ada.send("POST", forks, {"at": CALL, "allow_writes": True})
    (second,) = await waiting(server)
    assert (first["forked_from"], second["forked_from"]) == (None, first["run_id"])
    assert "in a fork of run" in (await cli(server, "approvals")).out
    await reaching(server, fork["run_id"], "paused")
    await server.restart()
    assert ((await decide(server, second, name="ada"))[0], refunded(hub)) == (403, [5000])
    await decide(server, second)
    await reaching(server, fork["run_id"], "completed")
    assert refunded(hub) == [5000, 5000]
    assert [(await cli(server, "replay", run["run_id"])).status for run in (reusing, fork)] == [0, 0]


async def ask_then_publish(run):
    async def branch(place):
        draft = await run.ask(f"{place}/draft", run.setup.agents[0], [place])
        outcome = await run.approve(f"{place}/sign-off", {"publish": draft.text}, seconds=60)
        return outcome.error or f"{outcome.data['actor']} approved"

    return ["; ".join(await together(map(branch, ("left", "right"))))]


async def test_any_branch_can_ask_for_an_approval_and_its_starter_cannot_give_it(hub, model, serve, monkeypatch):
    monkeypatch.setitem(STRATEGIES, "broadcast", ask_then_publish)
    server = await serve(guarded_desk(model, hub))
    running = asyncio.create_task(server.command("run", "go", "--token", "omar-own-token", "--url", server.url))
    left, right = sorted(await waiting(server, 2), key=lambda approval: approval["step"])
    assert (left["tool"], left["arguments"], left["started_by"]) == (None, {"publish": "re: left"}, "person:omar")
    assert (await decide(server, left, name="omar"))[0] == 403
    await reaching(server, left["run_id"], "paused")
    await decide(server, right, "reject", reason="too soon")
    await decide(server, left)
    assert (await running)[1].strip() == "person:olga approved; too soon"
    assert (len(model.requests), (await cli(server, "replay", left["run_id"])).status) == (2, 0)


async def test_saving_a_skill_in_the_console_keeps_its_rule(hub, model, serve):
    server = await serve(guarded_desk(model, hub))
    skill = await as_person(server, "ada").get("skills/desk")
    form = filled("skills", skill)
    form["risk:pos/look"] = "write"
    assert [tool.get("approval") for tool in submitted("skills", form, skill)["tools"]] == [None, SMALL]


async def race(nodes, approval):
    """Every person decides on every node at once. Returns the one answer that was a success."""
    ballots = [(node, "approve", name, f"said by {name}") for node in nodes for name in ("olga", "omar", "ada")]
    answers = await asyncio.gather(*(decide(node, approval, *ballot) for node, *ballot in ballots))
    assert Counter(status for status, _ in answers) == {200: 1, 409: len(ballots) - 1}
    return next(body for status, body in answers if status == 200)


@pytest.mark.parametrize("node_count", [1, 2])
async def test_racing_decisions_give_one_while_another_call_is_at_work_and_while_paused(
    hub, model, serve, tmp_path, location, node_count, shared_database
):
    places = [Location(tmp_path / name, shared_database) for name in "ab"] if node_count > 1 else [location]
    nodes = [await serve(guarded_desk(model, hub), location=place) for place in places]
    slow = asyncio.Event()
    hub.script.append(slow)
    both = calls(
        ("look", {"order": "7"}), ("refund", {"order": "7", "amount": 500}), ("refund", {"order": "7", "amount": 600})
    )
    model.script += [both, refunds(700), "Done."]
    first, second = await start_and_leave(nodes[0], 2)
    await until(lambda: hub.calls)
    await race(nodes, first)
    await race(nodes[-1:], second)
    assert (await nodes[0].record(first["run_id"])).status == "running"
    slow.set()
    (third,) = await waiting(nodes[-1])
    await reaching(nodes[0], third["run_id"], "paused")
    winner = await race(nodes, third)
    assert ((await result(nodes[0]))["answer"], sorted(refunded(hub))) == ("Done.", [500, 600, 700])
    decisions = [event for event in await nodes[0].events(first["run_id"]) if event.type == "approval.decided"]
    assert (len(decisions), decisions[-1].envelope["actor"]) == (3, winner["decided_by"])

    await as_person(nodes[0], "ada").post("erasures", {"run": first["run_id"]})
    assert not await nodes[0].runtime.store.query("SELECT 1 FROM events WHERE type LIKE '%deci%' AND salt IS NOT NULL")
    assert not files_holding(places[0].data_dir, "said by")
    assert (await as_person(nodes[0], "ada").get(f"approvals/{third['id']}"))["decided_by"] == winner["decided_by"]
    assert (await cli(nodes[0], "verify")).status == 0


@pytest.fixture
def shared_database(request, node_count):
    return request.getfixturevalue("database_url") if node_count > 1 else None


async def test_an_admins_run_for_an_app_waits_too_and_a_refused_decision_is_no_fault(hub, model, serve, caplog):
    server = await serve(guarded_desk(model, hub))
    model.script += [refunds(50, 5000), "Done."]
    ada = Api(server, "ada-own-token")
    run_id = await ada.start(app="acme-server", agents=["bot"])
    (approval,) = await waiting(server)
    await reaching(server, run_id, "paused")
    assert (approval["started_by"], approval["app"], refunded(hub)) == ("person:ada", "acme-server", [50])
    assert [(await decide(server, approval, name=name))[0] for name in ("ada", "olga", "omar")] == [403, 200, 409]
    assert ((await ada.result(run_id)).body["final"], refunded(hub)) == ("Done.", [50, 5000])
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_person_who_is_revoked_while_their_decision_is_on_the_way_does_not_decide(hub, model, serve):
    server = await serve(guarded_desk(model, hub))
    model.script.append(refunds(5000))
    (approval,) = await start_and_leave(server)
    ada = as_person(server, "ada")
    token = (await ada.post("people", {"name": "lin", "role": "operator"}))["token"]

    async def slow_body():
        yield b'{"decision": '
        await ada.patch("people/lin", {"enabled": False})
        yield b'"approve"}'

    url = f"{server.url}/admin/v1/approvals/{approval['id']}"
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    async with server.http.post(url, data=slow_body(), headers=headers) as response:
        assert response.status == 401
    assert await waiting(server) == [approval]


async def test_a_node_that_has_lost_a_run_and_not_noticed_yet_does_not_deny_its_approval(hub, model, serve):
    model.script += [refunds(5000), "Done."]
    server = await serve(guarded_desk(model, hub))
    (approval,) = await start_and_leave(server)
    run_id, journals = approval["run_id"], server.engine.driver.journals
    await until(lambda: run_id not in journals)
    journals[run_id] = SimpleNamespace(record=Record((await server.events(run_id))[0]))  # as it was before a pause
    status, _ = await decide(server, approval)
    del journals[run_id]
    assert status == 503
    assert (await decide(server, approval))[0] == 200
    assert ((await result(server))["answer"], refunded(hub)) == ("Done.", [5000])
