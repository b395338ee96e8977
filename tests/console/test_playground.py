"""The playground: running as an app, conversations, strategies, queued turns and drafts."""

import re

import pytest
from playwright.async_api import expect

from agentlog.catalog.fields import derived_id
from agentlog.web.console import playground
from tests.console.support import Visitor, press, sign_in
from tests.hubs.support import look
from tests.people.support import guarded_desk, reaching, refunds, waiting
from tests.support.admin import TOKENS
from tests.support.servers import offering


@pytest.fixture
async def server(serve, model, hub):
    return await serve(guarded_desk(model, hub), tokens=TOKENS)


async def say(visitor, message, agent="bot", status="completed", **fields):
    """The id of the run, once it has that status."""
    answer = await visitor.post("/playground", {"agent": derived_id(agent), "message": message, **fields})
    assert answer.status == 303, answer.text
    return (await reaching(visitor.server, answer.headers["Location"][-32:], status)).id


async def test_an_admin_runs_as_an_app_under_their_own_name_and_sees_its_calls(server, model, hub):
    ada = await Visitor(server).sign_in("ada-own-token")
    model.script += [look("7"), "It is paid.", refunds(500)]
    first = await say(ada, "Is it paid?", app="acme-server")
    second = await say(ada, "Refund it.", status="paused", after=first, app="rival-server")
    assert hub.called("look") == [{"order": "7"}]
    for run_id in (first, second):
        origin = (await server.record(run_id)).origin
        assert (origin.starter, origin.app) == ("person:ada", "acme-server")
    shown = await ada.get(f"/playground?run={first}")
    assert re.search(r"Run by ada as the app acme-server.*Is it paid\? look .*It is paid.*refund Waiting", shown.text)
    await waiting(server)
    assert "You started this run" in (await ada.get(shown.link("Open the approval"))).text


async def test_only_an_admin_runs_as_an_app_and_only_what_it_is_offered(server):
    ada, olga, shared = [await Visitor(server).sign_in(f"{name}-token") for name in ("ada-own", "olga-own", "admin")]
    form, run_id = {"agent": "bot", "message": "hi"}, await say(ada, "hi", app="acme-server")
    assert "Run as" not in (await olga.get("/playground")).text
    for more in ({"app": "acme-server"}, {"after": run_id}):
        assert (await olga.post("/playground", form | more)).status == 403
    assert "only the admin who began it" in (await shared.get(f"/playground?run={run_id}")).text
    assert (await shared.post("/playground", form | {"after": run_id})).status >= 400
    await server.change("companies", "rival", agents=[])
    assert (await ada.post("/playground", form | {"app": "rival-server"})).link("Open the app's page")
    assert len(await server.runs()) == 1


async def test_without_an_app_the_page_says_that_tools_were_left_out(server, model):
    uma = await Visitor(server).sign_in("uma-own-token")
    assert "tools of agent 'bot' were left out" in (await uma.get(f"/playground?run={await say(uma, 'hi')}")).text
    model.default = look("7")
    await say(uma, "Look it up.", status="failed")


async def test_it_lists_ones_own_conversations_also_those_run_as_an_app(server, monkeypatch):
    monkeypatch.setattr(playground, "PAGE_CONVERSATIONS", 2)
    ada, olga = [await Visitor(server).sign_in(f"{name}-own-token") for name in ("ada", "olga")]
    oldest = await say(ada, "say-1")
    await say(ada, "say-2")
    await say(ada, "say-3", app="acme-server")
    await say(olga, "say-4")
    await server.restart()
    await say(ada, "say-5", after=oldest)
    newest = await ada.get("/playground")
    assert re.findall(r"say-(\d)", newest.text) == ["5", "3"]
    assert re.findall(r"say-(\d)", (await ada.get(newest.link("Older"))).text) == ["2"]


async def test_a_teams_strategy_is_chosen_and_no_turn_is_out_of_reach(serve):
    team = {"name": "both", "agents": ["a", "b"], "strategy": "broadcast"}
    server = await serve(offering({"name": "a"}, {"name": "b"}, teams=[team]), tokens=TOKENS)
    user = await Visitor(server).sign_in("user-token")
    first = last = await say(user, "turn-1.", "both", strategy="sequential")
    assert 'value="sequential" selected' in (await user.get(f"/playground?run={first}")).html
    for turn in range(2, 24):
        last = await say(user, f"turn-{turn}.", "a", after=last, strategy="debate")
    assert (await server.runs())[-1].strategy == "sequential"
    newest = await user.get(f"/playground?run={first}")
    both = newest.html + (await user.get(newest.link("Earlier turns"))).html
    assert set(re.findall(r'id="turn-(\d+)"', both)) == {str(turn) for turn in range(1, 24)}


async def test_a_session_that_has_ended_is_never_replaced_unasked(server, model):
    uma = await Visitor(server).sign_in("uma-own-token")
    run_id = await say(uma, "first")
    await server.runtime.teams.sessions.delete((await server.record(run_id)).accepted.payload["session_id"])
    late = await uma.post(f"/playground?run={run_id}", {"agent": "bot", "message": "my draft", "after": run_id})
    assert re.search("Its session has expired.*my draft Not sent.*Start a new conversation", late.text)
    assert len(await server.runs()) == 1


async def test_a_message_queues_behind_an_answer_and_stop_ends_that_answer(server, model, page):
    message, answers = page.get_by_label("Message"), page.locator(".answered")
    await sign_in(page, server, "ada-own-token", "/playground")
    await expect(page.get_by_text("only when it runs as an app")).to_be_visible()
    await page.get_by_label("Run as").select_option("acme-server")
    await expect(page.get_by_text("only when it runs as an app")).to_be_hidden()
    model.script.append(look("77"))
    model.hold("First")
    release = model.hold("Second", " done")
    for text in ("one", "two"):
        await message.fill(text)
        await press(page, "Send")
        await expect(answers).to_have_text(["First"])
    await expect(page.locator("#turn-2")).to_contain_text("Queued")
    await expect(message).to_have_value("")
    await message.fill("草稿")
    await press(page, "Stop")
    await expect(answers).to_contain_text(["EXECUTION_CANCELLED", "Second"])
    await expect(message).to_have_value("草稿")
    release.set()
    await expect(answers.last).to_have_text("Second done")
    await page.locator(".calls summary").click()
    await expect(page.locator(".calls .opened")).to_contain_text('"order": "77"')


async def test_a_draft_outlasts_a_server_that_is_down_and_a_new_sign_in(server, page):
    message = page.get_by_label("Message")
    await sign_in(page, server, "uma-own-token", "/playground")
    await message.fill("one")
    await press(page, "Send")
    await message.fill("草稿")
    await server.stop()
    await page.get_by_role("button", name="Send").click()
    await expect(page.locator("#refusal")).to_contain_text("did not answer")
    await server.restart()
    await page.context.clear_cookies()
    await press(page, "Send")
    await page.get_by_label("Token").fill("uma-own-token")
    await press(page, "Sign in")
    await expect(message).to_have_value("草稿")
    await press(page, "Send")
    await expect(page.locator(".asked")).to_have_text(["one", "草稿"])
    await message.fill("private")
    await press(page, "Sign out")
    await sign_in(page, server, "uma-own-token", "/playground")
    await expect(message).to_have_value("")
