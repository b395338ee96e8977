"""What must hold of the released store, checked only through commands, HTTP and MCP.

The checks of `check_reading` need no server, and hold both before and after the store has been served.
"""

from collections import Counter

import orjson
import pytest

from tests.audit.support import cli
from tests.hubs.support import authorize
from tests.support.admin import Admin
from tests.support.partner import Partner, frames, result_of
from tests.team.support import Api
from tests.upgrade.old_stores import CHECKPOINT, EXPORTS, MANIFEST, RUNS
from tests.upgrade.stand_ins import HISTORY, Received

CALLS, UNFINISHED, VIEWS = MANIFEST["calls"], MANIFEST["unfinished"], MANIFEST["views"]
UNFINISHED_IDS = {RUNS[name] for name in UNFINISHED}
ERASED = {name for name, trace in MANIFEST["traces"].items() if trace["erased"]}
QUOTES_ERASED = "quotes an erased turn"  # its request held a turn that was erased afterwards
RECEIPTS = {name: call["result"]["_meta"]["agentlog/receipt"] for name, call in CALLS.items()}


def assert_holds(found, released, path="the answer"):
    """`found` has all that the release gave, and its objects may have more keys."""
    if isinstance(released, dict):
        assert isinstance(found, dict) and released.keys() <= found.keys(), f"{path}: {found} lacks some of {released}"
        for key, value in released.items():
            assert_holds(found[key], value, f"{path}.{key}")
    elif isinstance(released, list):
        assert isinstance(found, list) and len(found) == len(released), f"{path}: {found} is not {released}"
        for n, value in enumerate(released):
            assert_holds(found[n], value, f"{path}[{n}]")
    else:  # the two databases add floats in different orders
        assert found == (pytest.approx(released) if isinstance(released, float) else released), path


def without(value, *keys):
    """With those keys left out, at any depth."""
    if isinstance(value, dict):
        return {key: without(item, *keys) for key, item in value.items() if key not in keys}
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


async def json_of(where, *arguments):
    ran = await cli(where, *arguments, "--json")
    assert ran.status == 0, (arguments, ran)
    return ran.json


def _encoded(value):
    return orjson.dumps(value).decode()


# Commands


async def check_verifies(where):
    assert (await json_of(where, "verify", "--checkpoint", CHECKPOINT, "--public-key", CHECKPOINT))["ok"]
    for name in ("before the restore", "tool loop", "turn 2", "erased", "paused", "killed turn 1"):
        assert (await json_of(where, "verify", "--receipt", _encoded(RECEIPTS[name])))["ok"], name


async def check_replays(where, erased=ERASED | {QUOTES_ERASED}):
    tally = await json_of(where, "replay", "--all")
    assert (tally["divergences"], tally["erased"]) == ([], len(erased))
    assert tally["identical"] >= len(RUNS) - len(erased)


async def check_traces(where):
    for name in RUNS:
        await _check_trace(where, RUNS[name], name)


async def _check_trace(where, source, name):
    released, found = MANIFEST["traces"][name], await json_of(where, "trace", source)
    if name in UNFINISHED or name == "paused":  # it may have gone on since
        done = [step for step in released["steps"] if step["status"] != "running"]
        found["steps"] = [step for step in found["steps"] if step["seq"] in {step["seq"] for step in done}]
        released = {key: released[key] for key in ("run_id", "prompt", "started_at", "turn")} | {"steps": done}
    assert_holds(found, released, name)


async def check_requests(where):
    for name in RUNS:
        await _check_requests(where, RUNS[name], name)


async def _check_requests(where, source, name):
    """Each attempt is shown as the release showed it, and with the bytes that the stand-in received."""
    for step, released in MANIFEST["steps"][name].items():
        attempts = (await json_of(where, "trace", source, "--step", step))["attempts"]
        if name == QUOTES_ERASED:
            assert not attempts[0]["exact"] and "liquorice" not in _encoded(attempts)
            continue
        for n, shown in enumerate(released["attempts"]):
            assert attempts[n]["exact"], (name, step)
            assert _encoded(attempts[n]["request"]) == _encoded(shown["request"]), (name, step)
            if shown["status"] != "running":
                assert_holds(attempts[n], shown, f"{name}: {step}")
        for sent in (sent for sent in MANIFEST["sent"] if (sent["run"], sent["step"]) == (name, step)):
            request = attempts[sent["attempt"] - 1]["request"]
            if sent["kind"] == "tool":  # the JSON-RPC envelope is no part of a step
                params = orjson.loads(sent["body"])["params"]
                assert request == {"hub": sent["to"], "name": params["name"], "arguments": params["arguments"]}
            else:
                assert _encoded(request) == sent["body"], (name, step)


async def check_export(file, name):
    receipt = ["--receipt", _encoded(RECEIPTS[name])] if name in RECEIPTS else []
    assert (await json_of(None, "verify", file, "--public-key", CHECKPOINT, *receipt))["ok"]
    assert (await json_of(None, "replay", file))["verdict"] == "identical"
    await _check_trace(None, file, name)
    await _check_requests(None, file, name)


async def check_old_exports():
    for name, file in EXPORTS.items():
        await check_export(file, name)


async def check_new_exports(where, folder):
    for name in ("judged consensus", "fallback in a tool loop", "second after an erased turn", "fork with a result"):
        await json_of(where, "export", RUNS[name], "-o", folder / "export.jsonl", "--force")
        await check_export(folder / "export.jsonl", name)


async def check_reading(where, folder):
    await check_verifies(where)
    await check_replays(where)
    await check_traces(where)
    await check_requests(where)
    await check_new_exports(where, folder)


# A server


def _api(server):
    return Api(server, "admin-token")


def _partner(server, call):
    """In the MCP session that the release opened for this call."""
    partner = Partner(server.http, server.url, call["app"])
    partner.headers["Mcp-Session-Id"] = call["session"]
    return partner


async def _repeat(server, call):
    async with _partner(server, call).start(**call["arguments"]) as response:
        return await result_of(response)


async def _post(server, post):
    return await _api(server).send("POST", "/run", post["body"], {"Idempotency-Key": post["key"]})


async def _frames(request):
    async with request as response:
        assert response.status == 200, await response.text()
        return [[frame.id, frame.json] for frame in await frames(response) if frame.id and frame.data]


def _gist(received):
    """What a request asks, whatever its encoding."""
    if received.by == "webhook":
        return received.by, received.json["message"]
    return received.by, *(received.call if "params" in received.json else received.texts)


async def check_recovery(server, stand_ins):
    """The unfinished runs end as the release would have ended them, by the same calls. Make this check first."""
    for name in UNFINISHED:
        await _api(server).result(RUNS[name])
    received = stand_ins.received
    assert Counter(map(_gist, received)) == Counter(_gist(Received(by, b.encode())) for by, b in MANIFEST["recovery"])
    assert sorted(r.call for r in received if r.by == "pos") == [("look", "5"), ("look", "6"), ("refund", "6")]
    assert not [r for r in received if r.by == "webhook"]

    for name, facts in UNFINISHED.items():
        ending, trace = facts["ending"], await json_of(server, "trace", RUNS[name])
        expected = ("failed", "OUTCOME_UNKNOWN") if name == "killed write" else ("completed", None)
        assert (trace["status"], trace["code"], trace["answer"]) == (*expected, ending["answer"]), name
        if "cursor" in facts:
            *_, (_, last) = await _frames(_partner(server, facts).resume(facts["cursor"]))
            for result in (last["result"], await _repeat(server, facts)):
                told = result["structuredContent"]
                assert (told["runId"], told.get("answer")) == (RUNS[name], ending["answer"]), name
        else:
            assert (await _post(server, facts)).body["final"] == ending["answer"], name


def _settled(run):
    """Without what depends on when a run was recovered, or on the order in which it was."""
    varying = ("finished_at", "span_list", "duration_ms", "elapsed_seconds", "timestamp", "index")
    return without(run, *varying) if run["run_id"] in UNFINISHED_IDS else run


def _samples(metrics):
    lines = (line.rpartition(" ") for line in metrics.splitlines() if line.startswith("agentlog_"))
    of_a_node = ("agentlog_run_duration_seconds", "agentlog_refusals_total", "agentlog_open_streams")
    return {name: float(value) for name, _, value in lines if not name.startswith(of_a_node)}


async def check_views(server):
    """Once the unfinished runs have ended, and before any new one."""
    api = _api(server)
    for name, run_id in RUNS.items():
        assert_holds(await api.get(f"/runs/{run_id}"), _settled(VIEWS[f"/runs/{run_id}"]), name)
    assert_holds((await api.get("/runs?limit=500"))["runs"], [*map(_settled, VIEWS["/runs?limit=500"]["runs"])])
    assert_holds(await api.get("/sessions"), VIEWS["/sessions"])

    records, released = (await api.get("/history?limit=500"))["records"], VIEWS["/history?limit=500"]["records"]
    assert [record["index"] for record in records] == [record["index"] for record in released]
    by_run = {record.get("run_id"): record for record in records}
    assert_holds(by_run, {r.get("run_id"): _settled(r) if "run_id" in r else r for r in released})

    busy = {step["agent"] for facts in UNFINISHED.values() for step in facts["ending"]["steps"]}
    agents = [without(agent, "avg_ms") if agent["name"] in busy else agent for agent in VIEWS["/status"]["agents"]]
    assert_holds(await api.get("/status"), without(VIEWS["/status"], "version") | {"agents": agents})
    timed = tuple(f'agentlog_run_seconds_total{{agent="{name}"' for name in ("", *busy))
    figures = {name: value for name, value in _samples(VIEWS["/metrics"]).items() if not name.startswith(timed)}
    assert_holds(_samples((await api.get("/metrics")).decode()), figures)


async def check_cursors(server):
    for name in CALLS.keys() - ERASED:
        call = CALLS[name]
        for n in {0, (len(call["frames"]) - 1) // 2}:
            found = await _frames(_partner(server, call).resume(call["frames"][n][0]))
            assert_holds(found, without(call["frames"][n + 1 :], "authorizationRequirements"), name)
    for name, released in MANIFEST["streams"].items():
        request = _api(server).open("GET", f"/runs/{RUNS[name]}/events", headers={"Last-Event-ID": released[1][0]})
        assert_holds(await _frames(request), released[2:], name)


async def check_retries(server, stand_ins):
    """Old requestIds and Idempotency-Keys give their old results, and nothing is executed."""
    received, runs = len(stand_ins.received), await _api(server).get("/runs?limit=500")
    for name in CALLS.keys() - {"paused"}:
        result = await _repeat(server, CALLS[name])
        if name in ERASED:
            assert result["structuredContent"]["errorCode"] == "RESULT_ERASED"
        else:
            assert_holds(result, without(CALLS[name]["result"], "authorizationRequirements"), name)
    for name, post in MANIFEST["posts"].items():
        answer = await _post(server, post)
        assert answer.status == (410 if name in ERASED else post["status"]), name
        if name not in ERASED:
            assert answer.headers["Idempotent-Replayed"] == "true"
            assert_holds(answer.body, post["result"], name)
    assert (len(stand_ins.received), await _api(server).get("/runs?limit=500")) == (received, runs)


def _said(*names):
    traces = MANIFEST["traces"] | {name: facts["ending"] for name, facts in UNFINISHED.items()}
    return [traces[name][side] for name in names for side in ("prompt", "answer")]


async def check_conversations(server, stand_ins):
    """They go on with their memory, which has no failed or erased turn."""
    for turns in (
        ("turn 1", "turn 3", "turn 4"),
        ("after an erased turn", "second after an erased turn"),
        ("killed turn 1", "killed turn 2"),
    ):
        call = CALLS[turns[0]]
        conversation = call["result"]["structuredContent"]["conversationId"]
        result = await _partner(server, call).call("chat", "And now?", conversationId=conversation)
        assert result["status"] == "COMPLETED"
        assert stand_ins.received[-1].texts == ["You remember what you are told.", *_said(*turns), "And now?"]
    await _api(server).run("And now?", rounds=1, agents=["guest"], session_id="workshop")
    memory = _said("session 1", "session 2", "session 3")
    assert stand_ins.received[-1].texts == ["You are a guest.", *memory, "And now?"]


async def check_catalog(server, stand_ins):
    """A stored key and a grant still open their doors, and drift is not forgotten."""
    await _api(server).run("Open up again.", agents=["keyed"])
    partner = _partner(server, CALLS["resumed"])
    assert (await partner.call("teller", "Do: refund 8"))["status"] == "COMPLETED"
    assert stand_ins.received[-2].call == ("refund", "8")
    assert (await partner.call("packer", "Do: look 8"))["errorCode"] == "SKILL_DRIFTED"


async def check_pause(server, stand_ins):
    call, before = CALLS["paused"], len(stand_ins.received)
    waiting = (await _repeat(server, call))["structuredContent"]
    assert waiting["status"] == "authorization_required"
    assert (await authorize(waiting["authorizationRequirements"][0]["authorizationUrl"]))[0] == 200
    result = (await _repeat(server, call))["structuredContent"]
    assert (result["status"], result["runId"]) == ("COMPLETED", RUNS["paused"])
    write, last_turn = stand_ins.received[before:]
    assert write.call == ("refund", "paused-2")
    assert [text for text in last_turn.texts if "done" in text] == ["refund paused-1: done", "refund paused-2: done"]


def _history_lines():
    return [orjson.loads(line) for line in HISTORY.read_bytes().splitlines()]


async def check_history(server):
    run_id = (await _api(server).run("One more.", agents=["echo"]))["meta"]["run_id"]
    lines, (latest,) = _history_lines(), (await _api(server).get("/history?limit=1"))["records"]
    assert [line["index"] for line in lines] == list(range(41, 41 + len(lines)))
    assert (lines[-1], latest["run_id"]) == (latest, run_id)
    times = Counter(line.get("run_id") for line in lines)
    assert {times[record.get("run_id")] for record in VIEWS["/history?limit=500"]["records"]} == {1}


async def check_forks(server, stand_ins):
    """Steps before the fork's are reused, and its one call is told what the parent's was."""
    for name, step in (("debate", "judge"), ("turn 4", "answer"), ("tool loop", "answer/turn/4")):
        before = len(stand_ins.received)
        status, fork = await Admin(server).send("POST", f"runs/{RUNS[name]}/forks", {"at": step})
        assert status == 202, fork
        assert (await _api(server).result(fork["run_id"])).body["final"] == MANIFEST["traces"][name]["answer"], name
        assert len(stand_ins.received) == before + 1, name


async def check_erasure(server):
    """Erases two runs and one fork. Make this check last: the others expect those runs whole."""
    for name, runs in (("team", 2), ("relay", 1)):
        assert (await Admin(server).post("erasures", {"run": RUNS[name]}))["runs"] == runs
    assert (await _repeat(server, CALLS["team"]))["structuredContent"]["errorCode"] == "RESULT_ERASED"
    everything = (await cli(server, "tail", "--no-follow", "--all", "-n", 100_000, "--json")).out + HISTORY.read_text()
    assert MANIFEST["traces"]["debate"]["prompt"][:6] in everything
    assert [name for name in ("team", "relay") if MANIFEST["traces"][name]["prompt"] in everything] == []
    await check_verifies(server)
    await check_replays(server, ERASED | {QUOTES_ERASED, "team", "fork with a result", "relay"})


async def check_serving(server, stand_ins, folder):
    """All of it, in the order that it needs, of a server that has just started on the released store."""
    await check_recovery(server, stand_ins)
    await check_views(server)
    await check_cursors(server)
    await check_retries(server, stand_ins)
    await check_conversations(server, stand_ins)
    await check_catalog(server, stand_ins)
    await check_pause(server, stand_ins)
    await check_history(server)
    await check_forks(server, stand_ins)
    await check_reading(server, folder)
    await check_erasure(server)
