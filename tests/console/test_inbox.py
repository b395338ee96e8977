"""The inbox: approvals and unknown outcomes."""

import re

import pytest
from playwright.async_api import expect

from agentlog.web.console import inbox
from tests.console.support import Visitor, alter, press, replacing, sign_in
from tests.hubs.support import DROP, calls
from tests.people.support import as_person, decide, guarded_desk, refunded, refunds, waiting
from tests.support.admin import TOKENS


@pytest.fixture
async def server(serve, model, hub):
    return await serve(guarded_desk(model, hub), tokens=TOKENS)


def items(answer):
    return re.findall(r'class="item"[^>]* href="/console([^"]*)"', answer.html)


async def test_a_call_is_approved_on_a_phone(server, model, hub, page):
    await page.set_viewport_size({"width": 360, "height": 640})
    model.script += [refunds(500), "Refunded."]
    async with (await server.partner()).start("bot", "请退款") as response:
        await waiting(server)
        await sign_in(page, server, "olga-own-token", "/inbox")
        await page.get_by_role("link", name="refund").click()
        await expect(page.locator(".arguments dd")).to_have_text(["7", "500"])
        await expect(page.locator("main")).to_contain_text("请退款")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360
        await page.get_by_label("Reason").fill("收据无误")
        await press(page, "Approve")
        await expect(page.locator("main")).to_contain_text("No call is waiting")
        assert "Refunded." in await response.text()
    assert refunded(hub) == [500]
    await press(page, "Audit")
    await page.get_by_label("Actor").fill("olga")
    await press(page, "Filter")
    await expect(page.locator("summary")).to_contain_text(["Approved a call", "Opened 1 run"])


async def test_only_a_person_decides_and_only_the_first(server, model, hub, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE_ITEMS", 1)
    olga, omar, shared = [await Visitor(server).sign_in(f"{name}-token") for name in ("olga-own", "omar-own", "admin")]
    model.script.append(refunds(500, 600))
    async with (await server.partner()).start("bot"):
        await waiting(server, 2)
        listed = await olga.get("/inbox")
        (first,), (second,) = items(listed), items(await olga.get(listed.link("Newer")))
        assert first != second
        assert "Only a named person decides" in (await shared.get(first)).text
        assert (await shared.post(first, {"decision": "approve"})).status == 403
        assert (await olga.post(first)).status == 400
        assert (await olga.post(first, {"decision": "reject", "reason": "Never paid."})).status == 303
        late = await omar.post(first, {"decision": "approve"})
        assert late.status == 409
        assert re.search("Yours was not recorded.*Rejected by .*olga.*Never paid", late.text)
        assert items(await olga.get("/inbox")) == [second]
    assert refunded(hub) == []


async def test_an_argument_cannot_reverse_or_hide_what_the_approver_reads(server, model, visitor):
    model.script.append(calls(("refund", {"order": "\u202e21\U000e0041", "amount": 500})))
    async with (await server.partner()).start("bot"):
        (approval,) = await waiting(server)
    for path in ("/inbox", f"/inbox/approvals/{approval['id']}"):
        assert r"order \u202e21\U000e0041" in (await visitor.get(path)).text


async def test_an_unknown_outcome_is_reviewed_once(server, model, hub):
    hub.script.append(DROP)
    model.script.append(refunds(5))
    run_id = (await (await server.partner()).call("bot"))["runId"]
    olga = await Visitor(server).sign_in("olga-own-token")
    (path,) = items(await olga.get("/inbox"))
    assert re.search("may or may not have taken effect.*amount 5", (await olga.get(path)).text)
    assert (await olga.post(path, {"happened": "false", "reason": "Not in the till."})).status == 303
    assert items(await olga.get("/inbox")) == []
    again = await olga.post(path, {"happened": "true"})
    assert (again.status, "It did not take effect" in again.text) == (409, True)
    assert [review.envelope["happened"] for review in (await server.record(run_id)).reviews.values()] == [False]


@pytest.mark.sqlite_only
async def test_a_call_that_has_been_altered_is_not_shown_or_decided_and_the_others_are(server, model, hub):
    model.script += [refunds(9000), refunds(600)]
    partner = await server.partner()
    async with partner.start("bot"):
        (altered,) = await waiting(server)
    async with partner.start("bot"):
        _, sound = await waiting(server, 2)
    await alter(server, replacing("9000", "1234", *altered["id"].split(".")))
    olga = await Visitor(server).sign_in("olga-own-token")
    page = (await olga.get("/inbox")).text
    assert re.search("has been altered.*amount 600", page) and "amount 1234" not in page
    assert (await olga.get(f"/inbox/approvals/{altered['id']}")).status == 409
    assert (await decide(server, altered))[0] == 409
    assert not (await server.record(altered["run_id"])).approvals[0].decided
    assert [each["id"] for each in (await as_person(server, "olga").get("approvals"))["approvals"]] == [
        None,
        sound["id"],
    ]
    assert "does not verify" in (await server.command("approvals", "--token", "olga-own-token"))[1]
