"""Two nodes on one PostgreSQL store share tickets, trips, grants and paused runs."""

import asyncio

from yarl import URL

from agentlog.log.location import Location
from tests.hubs.support import authorize, desk, new_browser, refund, requirement, visit, way_back


async def test_each_part_of_authorizing_and_resuming_may_fall_on_either_node(
    shop, model, serve, database_url, tmp_path, monkeypatch
):
    # As if news of the other node's changes were always late.
    monkeypatch.setattr("agentlog.catalog.catalog.Catalog.keep_current", lambda catalog: asyncio.Event().wait())
    config = desk(model, shop.url, hub={"auth": "oauth"})
    a, b = [await serve(config, location=Location(tmp_path / name, database_url)) for name in "ab"]

    def at(node, url):
        return URL(str(url), encoded=True).with_port(URL(node.url).port)

    link = (await requirement(await a.partner()))["authorizationUrl"]
    async with new_browser() as browser:
        back = await way_back(browser, at(b, link))
        assert sorted(await asyncio.gather(visit(browser, at(a, back)), visit(browser, at(b, back)))) == [200, 400]
    assert [(await authorize(at(node, link)))[0] for node in (a, b)] == [400, 400]

    model.script += [refund("1"), lambda body: shop.provider.access_tokens.clear() or refund("2"), "Done."]
    paused = await (await b.partner()).call("bot", request_id="r1")
    await authorize(paused["authorizationRequirements"][0]["authorizationUrl"])
    assert (await (await a.partner()).call("bot", request_id="r1"))["answer"] == "Done."
    assert shop.refunds == ["1", "2"]
