"""Searching for runs, and the way to them from the overview."""

import csv
import html
import io
import re

import pytest
from aiohttp import web
from playwright.async_api import expect

from agentlog.catalog.fields import derived_id
from agentlog.log.event import DAY, HOUR, now
from agentlog.web.console import overview, search
from agentlog.web.console.days import day_of
from tests.console.support import Visitor, press, sign_in, team_run
from tests.support.admin import TOKENS
from tests.support.servers import offering
from tests.support.waiting import until


@pytest.fixture
async def server(serve, model):
    agents = model.agent("=订单", model="m", price={"input": 1e5, "output": 2e5}), {"name": "echo", "kind": "echo"}
    config = offering(*agents, teams=[{"name": "both", "agents": ["=订单", "echo"], "strategy": "broadcast"}])
    config["apps"][0]["name"] = "收银台"
    config["apps"].append({"id": "idle", "company": "acme", "secret": "idle-secret"})
    return await serve(config, tokens=TOKENS)


async def test_runs_are_found_by_phrase_subject_label_and_session_a_page_at_a_time(server, visitor, monkeypatch):
    one = await team_run(server, "退款 of order 7", subject="ann", labels={"plan": "pro", "lang": "zh"}, session_id="s")
    other = await team_run(server, "order 8 is late", labels={"lang": "zh"})
    two = await team_run(server, "thanks", labels={"plan": "pro", "lang": "zh"}, session_id="s")
    for query, found in {
        "text=退款": [one],
        "text=order": [other, one],
        "subject=ann": [two, one],  # a conversation keeps its subject
        "label=plan": [two, one],
        "session_id=s": [two, one],
        "session_id=s&text=order": [one],
    }.items():
        assert (await visitor.get(f"/runs?{query}")).runs == found, query
    assert "<mark>退款</mark>" in (await visitor.get("/runs?text=退款")).html

    monkeypatch.setattr(search, "PAGE_RUNS", 1)
    page = await visitor.get("/runs?label=lang=zh&label=plan=pro")
    older = await visitor.get(page.link("Older"))
    assert (page.runs, older.runs, "Older" in older.text) == ([two], [one], False)
    without_plan = await visitor.get(page.link("Label plan=pro"))
    assert (await visitor.get(without_plan.link("Older"))).runs == [other]


async def test_a_day_is_taken_whole_and_shortcuts_name_days(server, visitor, monkeypatch):
    midnight, runs = now() // DAY * DAY, []
    monkeypatch.setattr("agentlog.web.console.days.now", lambda: midnight)
    for at in (midnight - DAY - 1, midnight - DAY, midnight - 1, midnight):
        with monkeypatch.context() as then:
            then.setattr("agentlog.log.appender.now", lambda at=at: at)
            runs.insert(0, await team_run(server, "hi"))
    page = await visitor.get("/runs")
    for label, found in {"Today": runs[:1], "Yesterday": runs[1:3], "7 days": runs}.items():
        assert (await visitor.get(page.link(label))).runs == found, label
    assert (await visitor.get(f"/runs?until={day_of(midnight - 1)}")).runs == runs[1:]
    for query in ("until=9999-12-31", "since=2027-13-01", "parent=%25", "label=="):
        page = await visitor.get(f"/runs?{query}")
        assert (page.status, 'class="problem"' in page.html) == (400, True), query


async def test_every_figure_leads_to_exactly_the_runs_that_it_counts(server, visitor, model, monkeypatch):
    partner = await server.partner()
    model.script.append(web.Response(status=400, text="no good"))
    await partner.call("=订单")
    parent = (await partner.call("echo"))["runId"]
    await (await server.partner("rival-server")).call("both")
    await team_run(server, "hi", agents=["echo", "=订单"])
    await visitor.post(f"/runs/{parent}/fork?seq=2", {"result": "other"})
    release = model.hold()
    with monkeypatch.context() as then:  # it starts before the last 24 hours, and ends in them
        then.setattr("agentlog.log.appender.now", lambda: now() - 30 * HOUR)
        async with partner.start("=订单"):
            await until(lambda: model.open)
    for query, count in {"": 1, "app=acme-server": 1, "app=rival-server": 0, f"agent={derived_id('echo')}": 0}.items():
        page = await visitor.get(f"?{query}")
        assert len((await visitor.get(page.link(f"{count} under way now"))).runs) == count, query
    release.set()

    async def all_ended():
        return "Runs 6 0 under way" in (await visitor.get("")).text

    await until(all_ended)
    for query in ("", "period=week", "app=acme-server", f"agent={derived_id('echo')}"):
        page = (await visitor.get(f"?{query}")).html
        charts = "".join(re.findall(r'<section class="card chart (?:runs|errors)">.*?</section>', page, re.DOTALL))
        figures = re.findall(r'href="/console([^"]*)"[^>]*>\s*(?:<g><title>[^<]* UTC: )?(\d+)<', charts)
        for row in re.findall(r'<td class="clip">.*?(<td.*?<td.*?)</td>', page, re.DOTALL):
            figures += re.findall(r'href="/console([^"]*)">(\d+)<', row)
        assert len(figures) >= 5
        for address, count in figures:
            assert len((await visitor.get(html.unescape(address))).runs) == int(count), address
    assert re.search("By agent .* Forks 1 0 .* Team API 1 0 ", (await visitor.get("")).text)
    assert "/console/runs" not in (await (await Visitor(server).sign_in("readonly-token")).get("")).html


async def test_all_apps_are_listed_by_name_and_sorted_by_any_column(server, visitor, monkeypatch):
    await (await server.partner()).call("=订单")
    for _ in range(2):
        await (await server.partner("rival-server")).call("echo")

    def names(page):
        return re.findall(r'<td class="clip"><a [^>]*>([^<]*)', page.html)

    page = await visitor.get((await visitor.get("")).link("All apps"))
    assert names(page) == ["rival-server", "收银台", "idle"]
    by_cost = await visitor.get(page.link("Cost"))
    assert names(by_cost) == ["收银台", "idle", "rival-server"]
    assert names(await visitor.get(by_cost.link("Cost"))) == ["idle", "rival-server", "收银台"]
    assert names(await visitor.get(page.link("App"))) == ["idle", "rival-server", "收银台"]
    monkeypatch.setattr(overview, "PAGE_ROWS", 2)
    assert names(await visitor.get((await visitor.get("/overview/agents")).link("Next"))) == ["both"]


async def test_usage_downloads_as_csv_in_which_text_stays_text(server, visitor):
    await (await server.partner()).call("=订单")
    today = (await visitor.get("")).value("until")
    answer = await visitor.get(f"/overview/usage.csv?by=app,agent&app=&since={today}&until={today}")
    assert answer.headers["Content-Disposition"].startswith("attachment")
    assert list(csv.reader(io.StringIO(answer.html))) == [
        ['\ufeff"app"', "agent", "calls", "prompt_tokens", "completion_tokens", "cost"],
        ["acme-server", "'=订单", "1", "10", "5", "2"],
    ]
    for query in ("by=odd", "since=soon", "app=nobody", "since=2027-01-01T09:30"):
        assert (await visitor.get(f"/overview/usage.csv?{query}")).status == 400, query


async def test_on_a_phone_a_run_is_found_and_runs_and_steps_are_told_apart(server, page):
    await (await server.partner()).call("both", "今天的订单")
    await team_run(server, "something else")
    await page.set_viewport_size({"width": 360, "height": 740})
    await sign_in(page, server, path="/runs")
    await page.get_by_label("Phrase").fill("订单")
    await press(page, "Search")
    row = page.locator(".run-list tbody tr")
    for words in ("both", "Completed", "今天的订单", "收银台", "just now"):
        await expect(row.get_by_role("cell", name=words)).to_be_in_viewport(ratio=1)
    await row.click()
    for name in ("=订单", "echo"):
        step = page.locator("#waterfall summary", has_text=f"round/1/{name}")
        await expect(step.locator(".who")).to_be_visible()
        assert await step.locator(".clip").first.evaluate("name => name.scrollWidth <= name.clientWidth")


async def test_a_skills_page_leads_to_its_runs_and_the_form_keeps_that_filter(server, visitor):
    with_skill = (await (await server.partner()).call("echo"))["runId"]
    await server.change("agents", derived_id("echo"), skills=[])
    await team_run(server)
    page = await visitor.get((await visitor.get("/skills/basic/versions")).link("Its runs"))
    assert (page.runs, 'value="basic" selected' in page.html, page.value("version")) == ([with_skill], True, "1")


async def test_a_long_name_cuts_off_no_figure_of_the_overview(server, page):
    await server.change("apps", "acme-server", name="A shop with a very long name " * 3 + "Ltd")
    await (await server.partner()).call("=订单")
    await sign_in(page, server)
    for width in (1280, 375):
        await page.set_viewport_size({"width": width, "height": 740})
        assert await page.locator(".scroll").first.evaluate("box => box.scrollWidth <= box.clientWidth"), width
