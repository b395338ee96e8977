"""Changing a step, running again, and seeing both side by side."""

import re

import pytest
from playwright.async_api import expect

from tests.console.support import Visitor, press, sign_in
from tests.hubs.support import desk, refund
from tests.support.admin import TOKENS, Admin
from tests.support.waiting import until


@pytest.fixture
async def server(serve, model, hub):
    return await serve(desk(model, hub.url, model.agent(skills=["desk"], system_prompt="Be\nbrief.")), tokens=TOKENS)


@pytest.fixture
async def parent(server, model):
    """A run that made a refund, as its id and the `seq` of each step."""
    model.script += [refund(), "Refunded."]
    run_id = (await (await server.partner()).call("bot", "Refund 7"))["runId"]
    return run_id, {name: tries[0].started.seq for name, tries in (await server.record(run_id)).steps.items()}


async def forked(server, visitor, path, form):
    answer = await visitor.post(path, form)
    assert answer.status == 303, answer.text
    fork_id = answer.headers["Location"].split("/")[-2]

    async def has_ended():
        return (await server.record(fork_id)).ended

    await until(has_ended)
    return fork_id, await visitor.get(f"/runs/{fork_id}/compare")


async def test_a_step_is_changed_in_the_browser_and_the_fork_answers_beside_its_parent(
    server, model, hub, parent, page
):
    run_id, steps = parent
    await sign_in(page, server, path=f"/runs/{run_id}")
    await page.locator(f"#step-{steps['answer/turn/2']} > summary").click()
    await expect(page.locator(".passage").first).to_have_text("System Be brief.")
    await expect(page.get_by_role("heading", name="Request as JSON")).to_be_hidden()
    await page.get_by_text("JSON", exact=True).click()
    await expect(page.get_by_role("heading", name="Request as JSON")).to_be_visible()
    await press(page, "Change and run again")
    await page.get_by_label("Model").fill("newer")
    release = model.hold("All ", "**paid** back.")
    await press(page, "Run again")
    await expect(page.locator("#answers")).to_contain_text("Refunded. Fork All")
    release.set()
    await expect(page.locator("#answers strong")).to_have_text("paid")
    await expect(page.locator(".diff .added")).to_have_text("+model: newer")
    assert (model.requests[-1]["model"], len(hub.called("refund"))) == ("newer", 1)

    await page.context.clear_cookies()
    await press(page, "Export")
    await expect(page.get_by_label("Token")).to_be_visible()


async def test_a_given_result_reaches_the_model_and_the_parent_lists_its_forks(server, model, hub, parent):
    (run_id, steps), visitor = parent, await Visitor(server).sign_in()
    path = f"/runs/{run_id}/fork?seq={steps['answer/turn/1/tool/1']}"
    refused = await visitor.post(path, {"prompt": "kept"})
    assert (refused.status, "allow that with “Allow writes”" in refused.text, "kept" in refused.text) == (
        400,
        True,
        True,
    )
    fork_id, page = await forked(server, visitor, path, {"prompt": "Refund 7", "result": "card expired"})
    assert re.search("Message Same .* Answer Differs Parent Refunded. Fork re: card expired", page.text)
    assert re.search("tool/1 Differs Parent .* refund 7: done Fork Given refund card expired", page.text)
    assert len(hub.called("refund")) == 1

    assert (await visitor.get(f"/runs/{run_id}")).runs == [fork_id]
    assert 'id="forks"' not in (await visitor.get(f"/runs/{fork_id}")).html
    listing = (await visitor.get("/runs")).text
    assert ("bot fork Refund 7 Admin token" in listing, "Team API" in listing) == (True, False)
    reads = (await Admin(server).get(f"audit?source=reads&run={run_id}"))["events"]
    assert "fork" in {read["action"] for read in reads}

    await Admin(server).post("erasures", {"run": run_id})
    erased = await visitor.get(f"/runs/{fork_id}/compare")
    assert (erased.status, "Refund" in erased.text, "has been erased" in erased.text) == (200, False, True)
    assert (await visitor.get(path)).status == 400


async def test_a_changed_prompt_is_sent_and_a_write_is_repeated_only_if_allowed(server, model, hub, parent):
    (run_id, steps), visitor = parent, await Visitor(server).sign_in()
    path, form = (
        f"/runs/{run_id}/fork?seq={steps['answer/turn/1']}",
        {"prompt": "Refund 8", "system_prompt": "Be kind."},
    )
    model.script += [refund("8"), refund("8"), "Done."]
    assert "“Allow writes”" in (await forked(server, visitor, path, form))[1].text
    assert [message["content"] for message in model.requests[-1]["messages"]] == ["Be kind.", "Refund 8"]
    await forked(server, visitor, path, form | {"allow_writes": "on"})
    assert hub.called("refund") == [{"order": "7"}, {"order": "8"}]
    assert "The message cannot be empty" in (await visitor.post(path, {"prompt": " "})).text
    assert (await visitor.get(f"/runs/{run_id}/compare")).status == 404
    operator = await Visitor(server).sign_in("operator-token")
    assert "run again" not in (await operator.get(f"/runs/{run_id}/step?seq=2")).text
