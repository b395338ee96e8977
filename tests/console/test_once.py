"""A form that is sent twice is acted on once."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.console.support import Visitor, sign_in
from tests.support.admin import TOKENS
from tests.support.servers import offering
from tests.support.waiting import until


@pytest.fixture
async def server(serve):
    return await serve(offering(), tokens=TOKENS)


def secret_in(answer):
    return re.search(r"als_[\w-]+", answer.text)[0]


async def test_a_repeat_gets_the_answer_that_the_browser_gave_up_on(server):
    visitor, catalog = await Visitor(server).sign_in(), server.engine.catalog
    form = {"id": "shop", "company": "acme", "once": (await visitor.get("/new/apps")).value("once")}
    first = asyncio.create_task(visitor.post("/new/apps", form))
    catalog.listeners.append(first.cancel)
    await until(first.cancelled)
    secrets = {secret_in(each) for each in await asyncio.gather(*(visitor.post("/new/apps", form) for _ in range(2)))}
    assert [catalog.authenticate("shop", secret).id for secret in secrets] == ["shop"]
    stranger = await Visitor(server).sign_in()
    assert "already in use" in (await stranger.post("/new/apps", form)).text


async def test_the_same_button_on_a_new_page_acts_again(server):
    visitor, secrets = await Visitor(server).sign_in(), []
    for _ in range(2):
        form = {"once": (await visitor.get("/apps/acme-server")).value("once")}
        secrets += [secret_in(await visitor.post("/apps/acme-server/reset-secret", form)) for _ in range(2)]
    assert secrets[0] == secrets[1] != secrets[2] == secrets[3]


async def test_a_double_click_on_a_slow_link_sends_one_request_and_shows_the_secret(server, page):
    posts, has_clicked_twice = [], asyncio.Event()

    async def slowly(route):
        posts.append(route.request.method)
        await has_clicked_twice.wait()
        await route.continue_()

    await sign_in(page, server, path="/new/apps")
    await page.get_by_label("Name").fill("Shop")
    await page.route("**/new/apps", slowly)
    page.on("console", lambda said: said.text == "twice" and has_clicked_twice.set())
    await page.get_by_role("button", name="Create app").evaluate(
        "button => { button.click(); setTimeout(() => { button.click(); console.log('twice') }, 100) }"
    )
    await expect(page.locator("#app-secret")).to_contain_text("als_")
    assert posts == ["POST"]
