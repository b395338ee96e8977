"""Erased text leaves every file and cache, and every proof still holds."""

import asyncio
import random
import re
from contextlib import closing

import pytest

from agentlog.audit import erasure
from agentlog.audit.erasure import Eraser
from agentlog.audit.erasure_plan import Scope
from agentlog.errors import Unavailable, UserError
from agentlog.log.events.runs import RUN_ACCEPTED, STEP_STREAMED
from tests.audit.support import ADMIN, WITH_TOKENS, cli, connect, files_holding, team_run
from tests.support.admin import Admin
from tests.support.logs import end
from tests.support.servers import offering
from tests.support.waiting import until

SECRET = "My card number is 4111-1111"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("seed", range(4))
async def test_no_erased_byte_is_left_among_interleaved_small_and_large_runs(location, seed):
    chance, kept, gone = random.Random(seed), set(), set()

    def words(run_id):
        size = chance.choice([1, 3, 10, 40, 150, chance.randrange(1000, 1400), chance.randrange(3000)])
        return {"text": f"<{run_id}>" * size}

    async with location.open(write=True) as store:
        eraser = Eraser(store)
        for wave in range(4):
            appenders = [store.appender(f"{wave}{n:04x}") for n in range(100)]
            for appender in appenders:
                run_id, padding = appender.stream, "x" * chance.choice([1, 100, 400, 700])
                admission = {"owner": "app", "strategy": "solo", "conversation": run_id, "turn": 1, "call": padding}
                appender.append(RUN_ACCEPTED, admission | {"company": f"c{chance.randrange(8)}"}, words(run_id))
                if chance.random() < 0.5:
                    appender.append(STEP_STREAMED, {"step": padding}, words(run_id))
            await store.flush()
            for appender in chance.sample(appenders, len(appenders)):
                appender.append(STEP_STREAMED, {"step": "s"}, words(appender.stream))
                end(appender)
            await store.flush()
            kept |= {appender.stream for appender in appenders}
            for _ in range(3):
                chosen = chance.sample(sorted(kept), 20)
                await eraser._erase_streams(chosen[1:], "test")
                await eraser.erase(Scope(conversation=chosen[0]), "test")
                kept, gone = kept - set(chosen), gone | set(chosen)
                data = b"".join(path.read_bytes() for path in location.data_dir.iterdir())
                assert {found.decode() for found in re.findall(rb"<(\w{5})>", data)} == kept


@pytest.mark.parametrize("running", [True, False])
async def test_the_text_leaves_the_store_the_history_and_the_cache(serve, model, tmp_path, running):
    model.default = lambda body: f"Noted: {body['messages'][-1]['content']}"
    server = await serve(offering(model.agent(cache=True)), history=tmp_path / "history.jsonl")
    run_id, other = await team_run(server, SECRET), await team_run(server, "harmless")
    await until(lambda: "harmless" in (tmp_path / "history.jsonl").read_text())
    assert "history.jsonl" in files_holding(tmp_path, SECRET)
    if not running:
        await server.stop()
    assert (await cli(server, "erase", run_id, answers="n\n")).status == 1
    assert not (await server.record(run_id)).erased
    assert "Erased 1 run." in (await cli(server, "erase", run_id, answers="y\n")).out
    assert files_holding(tmp_path, "4111-1111") == []
    assert (await server.record(other)).answer == "Noted: harmless"
    assert "1 recorded erasure" in (await cli(server, "verify")).out
    assert "has been erased" in (await cli(server, "trace", run_id)).out
    assert (await cli(server, "replay", "--all")).out == "2 runs · 1 identical · 1 erased\n"
    for command in (["trace", run_id, "--step", "round/1/bot"], ["diff", run_id, other], ["fork", run_id, "--at", "x"]):
        assert "has been erased" in (await cli(server, *command)).err
    if running:
        await team_run(server, SECRET)
        assert len(model.requests) == 3


async def test_an_erased_request_id_never_executes_again(serve, model):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    run_id = (await partner.call("bot", SECRET, "r1"))["runId"]
    await cli(server, "erase", run_id, "--yes")
    await server.restart()
    assert (await partner.call("bot", SECRET, "r1"))["errorCode"] == "RESULT_ERASED"
    assert (await partner.call("bot", "other", "r1"))["errorCode"] == "IDEMPOTENCY_CONFLICT"
    assert len(model.requests) == 1
    (found,) = (await cli(server, "runs", "--request-id", "r1", "--json")).json["runs"]
    assert (found["run_id"], found["erased"], found["prompt"]) == (run_id, True, None)


async def test_it_says_what_later_turns_keep_and_offers_the_whole_conversation(serve, model):
    server = await serve(offering(model.agent(), coordinator={"context": {"window": 4}}))
    partner = await server.partner()
    model.script += ["Noted.", f"You said: {SECRET}.", "Sunny.", "Still sunny."]
    turns = [await partner.call("bot", SECRET)]
    turns += [await partner.call("bot", "and?", conversationId=turns[0]["conversationId"]) for _ in range(3)]
    first = turns[0]["runId"]
    plan = (await cli(server, "erase", first, "--dry-run", "--json")).json
    assert [(t["turn"], t["quotes"], t["replayable"]) for t in plan["later_turns"]] == [
        (2, True, False),
        (3, False, False),
    ]
    assert "quotes it, and keeps those words" in (await cli(server, "erase", first, answers="n\ny\n")).out
    verdicts = [(await cli(server, "replay", turn["runId"], "--json")).json["verdict"] for turn in turns]
    assert verdicts == ["erased", "erased", "erased", "identical"]
    assert "Erased 3 runs." in (await cli(server, "erase", turns[1]["runId"], answers="y\ny\n")).out
    assert files_holding(server.location.data_dir, SECRET) == []


async def test_an_erasure_by_filter_names_the_later_turns_that_it_leaves(serve, model):
    server = await serve(offering(model.agent()))
    partner = await server.partner()
    model.script += ["Noted.", "Noted.", "Your parcel is at the depot.", "As I said: Your parcel is at the depot."]
    conversation = (await partner.call("bot", "hello"))["conversationId"]
    for message in ("card one", "card two", "and?"):
        await partner.call("bot", message, conversationId=conversation)
    plan = (await cli(server, "erase", "--text", "card", "--dry-run", "--json")).json
    assert [(t["turn"], t["quotes"], t["replayable"]) for t in plan["later_turns"]] == [(4, True, False)]
    out = (await cli(server, "erase", "--text", "card", answers="y\n")).out
    assert "quotes an erased turn" in out and f"erase --conversation {conversation}" in out and "Erased 2 runs" in out


async def test_forks_that_hold_a_copy_go_too(serve, model):
    server = await serve(offering(model.agent()))
    partner, model.default = await server.partner(), "Noted."
    first = await partner.call("bot", SECRET)
    parent = (await partner.call("bot", conversationId=first["conversationId"]))["runId"]
    for _ in range(2):
        parent = (await cli(server, "fork", parent, "--at", "answer", "--json")).json["run_id"]
    done = (await cli(server, "erase", first["runId"], "--yes", "--json")).json
    assert (done["runs"], len(done["forks"])) == (3, 2)
    assert files_holding(server.location.data_dir, SECRET) == []


async def test_a_company_is_erased_but_for_what_is_unfinished(serve, model, monkeypatch):
    monkeypatch.setattr("agentlog.log.evidence.WINDOW", 50)
    server = await serve(offering(model.agent(), {"name": "echo", "kind": "echo"}), **WITH_TOKENS)
    acme, rival = await server.partner(), await server.partner("rival-server")
    await asyncio.gather(*(partner.call("echo") for partner in [acme, acme, rival] * 40))
    release, call = model.hold(), asyncio.create_task(acme.call("bot"))
    await until(lambda: model.open)
    ran = await cli(server, "erase", "--company", "acme", "--yes", "--json", "--token", "admin-token")
    assert (ran.status, ran.json["runs"], len(ran.json["unfinished"])) == (1, 80, 1)
    for body in ({"run": ran.json["unfinished"][0]}, {"company": "acne"}, {"conversation": ""}, {"run": ""}, {}):
        assert (await Admin(server).send("POST", "erasures", body))[0] == 400
    assert (await Admin(server, "operator-token").send("POST", "erasures", {"company": "rival"}))[0] == 403
    assert (await Admin(server).post("erasures/preview", {"company": "rival"}))["runs"] == 40
    release.set()
    assert (await call)["answer"] == "Hello"
    assert {run.company for run in await server.runs() if run.erased} == {"acme"}


async def test_a_closed_sessions_name_goes_with_its_last_run(serve):
    server = await serve(offering(), **WITH_TOKENS)
    run_id = await team_run(server, session_id="ann@example.com")
    async with server.http.delete(f"{server.url}/sessions/ann@example.com", headers=ADMIN) as response:
        assert response.status == 200
    await Admin(server).post("erasures", {"run": run_id})
    assert files_holding(server.location.data_dir, "ann@example.com") == []
    assert (await cli(server, "verify")).status == 0


async def test_retention_is_off_by_default_and_erases_only_what_ended_long_enough_ago(serve, monkeypatch):
    server = await serve(offering())
    partner = await server.partner()
    old = await partner.call("echo", SECRET)
    boundary = erasure.now()
    await partner.call("echo", "recent")
    monkeypatch.setattr(erasure, "now", lambda: boundary + 30 * erasure.DAY)
    await server.restart()
    await partner.call("echo")
    assert await server.events("erasures") == []
    await server.restart(offering(server={"retention_days": 30}))
    await until(lambda: _completed(server))
    assert [run.id for run in await server.runs() if run.erased] == [old["runId"]]
    assert files_holding(server.location.data_dir, SECRET) == []
    await Eraser(server.engine.store).enforce_retention(30)
    assert len(await server.events("erasures")) == 2


async def _completed(server):
    return [event.type for event in await server.events("erasures")][-1:] == ["erasure.completed"]


@pytest.mark.sqlite_only
async def test_an_erasure_that_a_reader_holds_up_says_so_and_is_finished_at_the_next_start(serve, monkeypatch):
    monkeypatch.setattr(erasure, "SCRUB_PAUSE", 0)
    server = await serve(offering())
    run_id, store = (await (await server.partner()).call("echo", SECRET))["runId"], server.engine.store
    await store.execute("PRAGMA busy_timeout = 10")
    with closing(connect(server.location)) as reader:
        reader.execute("BEGIN").execute("SELECT count(*) FROM events").fetchall()
        with pytest.raises(UserError, match="may still hold it"):
            await Eraser(store).erase(Scope(run=run_id), "test")
        reader.execute("COMMIT")
        await server.restart()
        await until(lambda: _completed(server))
        assert files_holding(server.location.data_dir, SECRET) == []


async def test_an_erasure_that_the_store_fails_under_gets_503_and_can_be_sent_again(serve, monkeypatch):
    async def fail():
        raise Unavailable

    server = await serve(offering(), **WITH_TOKENS)
    scope = {"run": (await (await server.partner()).call("echo", SECRET))["runId"]}
    with monkeypatch.context() as outage:
        outage.setattr(erasure, "SCRUB_PAUSE", 0)
        outage.setattr(server.engine.store, "scrub", fail)
        assert (await Admin(server).send("POST", "erasures", scope))[0] == 503
    await Admin(server).post("erasures", scope)
    assert await _completed(server) and files_holding(server.location.data_dir, SECRET) == []
