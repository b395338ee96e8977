"""A page that follows a run."""

import asyncio

from playwright.async_api import expect

from tests.console.support import sign_in
from tests.support.admin import TOKENS
from tests.support.model import says
from tests.support.servers import offering

AT_ITS_END = """() => {
    const text = document.querySelector('#answer [data-stream]');
    let box = text;
    while (getComputedStyle(box).overflowY !== 'auto') box = box.parentElement;
    return box.scrollTop > 0 && text.getBoundingClientRect().bottom <= box.getBoundingClientRect().bottom + 1;
}"""


async def test_it_follows_its_text_says_when_it_is_cut_off_and_resumes_after_a_502(serve, model, page):
    server = await serve(offering(model.agent()), tokens=TOKENS)
    more, end = asyncio.Event(), asyncio.Event()
    model.script.append(["line\n" * 40, more, "later\n" * 40 + "last", end, *says(".")])
    answer, lost = page.locator("#answer"), page.locator("#connection")
    async with (await server.partner()).start("bot"):
        await sign_in(page, server, path=f"/runs/{(await server.runs())[0].id}")
        await expect(answer).to_contain_text("line")
        assert await page.evaluate(AT_ITS_END)

        await page.route("**/console/runs/**", lambda route: route.fulfill(status=502, body="Bad gateway"))
        await server.service.streams.finish()
        await expect(lost).to_be_visible()
        more.set()
        await page.wait_for_event("response", lambda response: response.status == 502)
        await expect(answer).not_to_contain_text("later")
        await page.unroute_all()

        await expect(answer.locator("[data-stream]")).to_have_text("line\n" * 40 + "later\n" * 40 + "last")
        await expect(lost).to_be_hidden()
        assert await page.evaluate(AT_ITS_END)
        end.set()
        await expect(page.locator("header.page .badge").first).to_have_text("Completed")
