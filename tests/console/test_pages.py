"""What the pages say, and what their forms do."""

import re
import shutil

import pytest
from aiohttp import web

from agentlog.catalog.fields import derived_id
from agentlog.log.event import DAY, now
from agentlog.web.console import rendering, search
from tests.console.support import alter, setting
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering


@pytest.fixture
async def server(serve, model):
    bot = model.agent(price={"input": 1e5, "output": 2e5}, api_key="key-of-the-file")
    return await serve(offering(bot, {"name": "echo", "kind": "echo"}), tokens=TOKENS)


@pytest.fixture
async def runs(server, model):
    """Three, oldest first: acme's `bot` completes, its second turn fails, and rival calls `echo`."""
    acme, rival = await server.partner(), await server.partner("rival-server")
    model.script += ["first answer", web.Response(status=400, text="no good")]
    first = await acme.call("bot", "first question", "订单 1")
    second = await acme.call("bot", "second question", conversationId=first["conversationId"])
    return [first["runId"], second["runId"], (await rival.call("echo", "hi", "订单 1"))["runId"]]


async def test_the_overview_adds_up_by_app_and_agent(visitor, runs):
    for period in ("day", "week", "month"):
        text = (await visitor.get(f"?period={period}")).text
        assert "Errors 1 33.3% of runs" in text
        assert re.search(r"acme-server 2 1 \S+ m?s 15 2.00 rival-server 1 0 ", text)
    assert "Serve your first agent" not in text
    assert "Runs 1 0 under way" in (await visitor.get(f"?agent={derived_id('echo')}")).text
    assert "Runs 2 0 under way" in (await visitor.get("?app=acme-server")).text


async def test_each_period_takes_in_the_runs_of_its_days_and_new_ones_at_once(server, visitor, monkeypatch):
    partner = await server.partner()
    for days in (40, 20, 3):
        with monkeypatch.context() as then:
            then.setattr("agentlog.log.appender.now", lambda days=days: now() - days * DAY)
            await partner.call("echo")
    for today in (1, 2):
        await partner.call("echo")
        for period, earlier in (("day", 0), ("week", 1), ("month", 2)):
            assert f"Runs {today + earlier} 0 under way" in (await visitor.get(f"?period={period}")).text
        async with server.http.get(f"{server.url}/metrics", headers={"Authorization": "Bearer user-token"}) as metrics:
            assert f'agentlog_runs_total{{agent="echo",app="acme-server"}} {today + 3}.0' in await metrics.text()


async def test_runs_are_found_by_request_id_app_agent_status_and_time(server, visitor, runs):
    conversation = (await server.record(runs[0])).accepted.envelope["conversation"]
    for query, found in {
        "": [2, 1, 0],
        "q= 订单 1": [2, 0],
        "q=订单 1&app=acme-server": [0],
        f"q={runs[1][:8].upper()}": [1],
        f"q={conversation}": [1, 0],
        "q=订单": [],
        "app=rival-server": [2],
        f"agent={derived_id('bot')}&status=completed": [0],
        "status=failed": [1],
        "since=2020-01-01T00:00": [2, 1, 0],
        "until=2020-01-01T00:00": [],
    }.items():
        assert (await visitor.get(f"/runs?{query}")).runs == [runs[n] for n in found], query


async def test_older_runs_are_a_page_away(visitor, runs, monkeypatch):
    monkeypatch.setattr(search, "PAGE_RUNS", 2)
    older = (await visitor.get("/runs")).link("Older")
    assert (await visitor.get(older)).runs == runs[:1]


async def test_a_page_past_the_end_of_a_list_shows_its_last(visitor):
    assert "acme-server Enabled" in (await visitor.get("/apps?first=100")).text


async def test_cancelling_a_run_that_has_ended_says_so(visitor, runs):
    onward = (await visitor.post(f"/runs/{runs[0]}/cancel")).headers["Location"]
    assert "It had ended already" in (await visitor.get(onward.removeprefix("/console"))).text


async def test_a_static_file_is_kept_only_under_the_address_that_names_its_version(visitor):
    current = re.search(r'"/console(/static/console.css[^"]*)', (await visitor.get("")).html)[1]
    kept = [(await visitor.get(path)).headers["Cache-Control"] for path in (current, f"{current}0")]
    assert kept == ["max-age=31536000, immutable", "no-store"]


def test_pages_are_made_with_no_folder_for_compiled_templates_or_one_that_goes_away(tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    rendering.render("/one", "parts", {})
    assert list(temporary.glob("*/agentlog-*"))
    shutil.rmtree(temporary)
    assert [rendering.render(root, "inputs", {}).strip() for root in ("/one", "/another")] == ["", ""]


async def test_a_runs_pages_show_its_exchange_conversation_proof_and_replay(visitor, runs):
    path = f"/runs/{runs[1]}"
    step = (await visitor.get(f"{path}/step?seq=2")).text
    assert re.search("first question.*first answer.*second question.*Exactly as it was sent.*HTTP 400: no good", step)
    assert "key-of-the-file" not in step
    assert re.search("first question first answer.*second question", (await visitor.get(f"{path}/conversation")).text)
    assert "step.failed" in (await visitor.get(f"{path}/events")).text
    assert "Verifies" in (await visitor.get(f"{path}/proof")).text
    assert "Identical" in (await visitor.get(f"{path}/replay")).text


async def test_an_export_from_the_console_verifies(server, visitor, runs, tmp_path):
    (tmp_path / "run.jsonl").write_text((await visitor.get(f"/runs/{runs[0]}/export")).html, encoding="utf-8")
    assert (await server.command("verify", tmp_path / "run.jsonl"))[0] == 0


@pytest.mark.sqlite_only
async def test_a_run_that_was_altered_does_not_verify(server, visitor, runs):
    await alter(server, setting("""payload = CAST('{"text":"forged"}' AS BLOB)""", runs[2], 3))
    assert "Does not verify" in (await visitor.get(f"/runs/{runs[2]}/proof")).text


async def test_an_erased_run_keeps_its_pages_and_loses_its_words(server, visitor, runs):
    await Admin(server).post("erasures", {"run": runs[0]})
    tabs = ("", "/step?seq=2", "/conversation", "/events", "/proof", "/replay")
    others = ("/runs", "/audit", f"/playground?run={runs[0]}", f"/runs/{runs[1]}/conversation")
    for path in (*(f"/runs/{runs[0]}{tab}" for tab in tabs), *others):
        answer = await visitor.get(path)
        assert answer.status == 200, path
        assert "first question" not in answer.text
        assert re.search("[Ee]rased|Erasure completed", answer.text), path
    assert "Not as it was sent" in (await visitor.get(f"/runs/{runs[1]}/step?seq=2")).text


async def test_a_mistake_shows_beside_its_field_and_what_was_typed_stays(server, visitor):
    typed = {"name": "新助手", "kind": "openai", "temperature": "warm", "api_key": "typed-key", "price.input": "1"}
    answer = await visitor.post("/new/agents", typed | {"description": "<b>kept</b>", "skills": "basic"})
    assert answer.status == 400
    assert dict(re.findall(r'<p class="problem" id="(.*?)-problem">(.*?)</p>', answer.html)) == {
        "temperature": "Temperature must be a number, such as 0.5.",
        "price.output": "Output price is required.",
    }
    assert (answer.value("name"), answer.value("temperature")) == ("新助手", "warm")
    assert "<b>kept</b>" in answer.text
    assert 'value="basic" checked' in answer.html
    assert "typed-key" not in answer.html
    assert "新助手" not in server.engine.catalog.named


async def test_a_form_changes_clears_and_removes(server, visitor, model):
    form = {"kind": "openai", "base_url": model.url, "retries": "2", "cache": "true", "remove:api_key": "on"}
    form["revision"] = (await visitor.get("/agents/bot")).value("revision")
    assert (await visitor.confirm("/agents/bot", form)).status == 303
    bot = server.engine.catalog.named["bot"]
    assert (bot.cache, bot.price, bot.api_key, bot.skills, bot.trusted) == (True, None, None, [], True)


async def test_a_stale_form_does_not_undo_someone_elses_change_unasked(server, visitor):
    form = {"name": "Acme", "agents": "bot", "revision": (await visitor.get("/companies/acme")).value("revision")}
    await server.change("companies", "acme", agents=[])
    answer = await visitor.post("/companies/acme", form)
    assert "someone changed this" in answer.text
    assert server.engine.catalog.companies["acme"].agents == []
    await visitor.post("/companies/acme", form | {"revision": answer.value("revision")})
    assert server.engine.catalog.companies["acme"].agents == ["bot"]


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/agents/echo", "Agent echo is disabled."),
        ("/skills/basic", "Skill basic is disabled."),
        ("/companies/acme", "Company acme is disabled."),
        ("/apps/acme-server", "App acme-server is disabled."),
    ],
)
async def test_an_apps_page_says_why_an_agent_is_not_listed(visitor, path, reason):
    await visitor.confirm(f"{path}/switch", {"enabled": "false"})
    assert f"echo Not listed {reason}" in (await visitor.get("/apps/acme-server")).text
    await visitor.post(f"{path}/switch", {"enabled": "true"})
    assert "echo Listed" in (await visitor.get("/apps/acme-server")).text


async def test_the_playgrounds_form_sent_twice_starts_one_run(server, visitor):
    form = {"agent": derived_id("echo"), "message": "hi"}
    form["once"] = (await visitor.get("/playground")).value("once")
    assert (await visitor.post("/playground", form)).status == 303
    await server.restart()
    assert (await visitor.post("/playground", form)).status == 303
    assert [run.agent for run in await server.runs()] == [derived_id("echo")]
    assert "Write a message first" in (await visitor.post("/playground", form | {"message": " "})).text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/runs?since=yesterday", 400),
        ("/runs?q=%00", 400),
        ("/runs?status=odd", 400),
        ("/runs?before=none&q=%ff", 200),
        ("/runs/catalog", 404),
        ("/apps?first=-1", 400),
        ("/apps/nobody", 404),
        ("/audit?cursor=junk", 400),
        ("/static/visit.py", 404),
        ("/nowhere", 404),
    ],
)
async def test_a_bad_address_gets_a_page_that_says_so(visitor, path, status):
    answer = await visitor.get(path)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
