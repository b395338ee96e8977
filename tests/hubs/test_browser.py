"""Authorizing in a real browser, with the provider on another site, so that its cookie rules apply."""

from tests.hubs.support import desk, requirement
from tests.support.browser import chromium, page  # noqa: F401
from tests.support.servers import free_port


async def test_a_person_sees_who_asks_and_connects_the_hub_but_another_site_cannot(shop, model, serve, page):  # noqa: F811
    port = free_port()
    config = desk(model, shop.url, hub={"auth": "oauth"}, server={"public_url": f"http://localhost:{port}"})
    partner = await (await serve(config, port=port)).partner()
    link = (await requirement(partner))["authorizationUrl"]
    await page.set_content(f'<form method="post" action="{link}"><button>Win a prize</button></form>')
    await page.get_by_role("button").click()
    await page.get_by_role("heading", name="came from another site").wait_for()
    assert shop.provider.clients == {}

    await page.goto(link)
    assert await page.locator("dd").all_inner_texts() == ["acme-server", "acme", "Point of sale"]
    await page.get_by_role("button", name="Continue").click()
    await page.get_by_role("heading", name="Point of sale is connected").wait_for()
    assert [cookie["name"] for cookie in await page.context.cookies()] == ["agentlog-connected"]
    assert (await requirement(partner))["status"] == "ACTIVE"
