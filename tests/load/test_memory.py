"""What must not grow with the number of apps, or with the size of a file."""

import tracemalloc
from contextlib import contextmanager

import orjson
import pytest

from agentlog.catalog.fields import derived_id
from agentlog.engine.team import history
from agentlog.errors import Unavailable
from agentlog.log.appender import Appender
from tests.support.servers import offering
from tests.team.support import Api


@contextmanager
def traced():
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


async def test_one_more_app_costs_no_memory_for_each_of_its_agents(serve):
    config = offering(*({"name": f"a{n}"} for n in range(200)))
    config["apps"] += [{"id": f"app{n}", "company": "acme", "secret": f"app{n}-secret"} for n in range(20)]
    server = await serve(config)
    first, *others = [await server.partner(app["id"]) for app in config["apps"]]
    await first.tools()
    with traced() as memory:
        assert {len(await partner.tools()) for partner in others} == {200}
        assert memory()[0] < 2_000_000  # each app's own would take 40 MB


async def test_an_offer_lasts_until_what_it_is_made_from_changes(serve):
    server = await serve(offering({"name": "a"}, {"name": "b"}, teams=[{"name": "t", "agents": ["a", "b"]}]))
    catalog, partner = server.runtime.catalog, await server.partner()

    async def remade_by(kind, entry_id, **fields):
        before = catalog.offers(catalog.apps["acme-server"])
        await partner.tools()
        await server.change(kind, entry_id, **fields)
        after = catalog.offers(catalog.apps["acme-server"])
        return sorted(offer.display.name for key, offer in before.items() if after.get(key) is not offer)

    assert await remade_by("apps", "acme-server", name="Acme") == []
    assert await remade_by("companies", "rival", agents=["a"]) == []
    assert [tool["title"] for tool in await (await server.partner("rival-server")).tools()] == ["a"]
    assert await remade_by("agents", derived_id("a"), description="New") == ["a", "t"]
    assert [tool["description"] for tool in await partner.tools()] == ["New", "b", "t"]
    assert await remade_by("skills", "basic", enabled=False) == ["a", "b", "t"]
    assert await partner.tools() == []


def history_file(tmp_path, records, chars):
    file = tmp_path / f"history-{records}.jsonl"
    with file.open("wb") as lines:
        lines.writelines(orjson.dumps({"prompt": str(n), "final": "x" * chars}) + b"\n" for n in range(records))
    return file


async def test_a_history_file_of_four_times_the_size_is_imported_in_the_same_memory(serve, tmp_path):
    peaks = []
    for records in (60, 240):
        with traced() as memory:
            server = await serve(history=history_file(tmp_path, records, 100_000))
            peaks.append(memory()[1])
        assert (await Api(server).get("/health"))["history_count"] == records
        await server.stop()
    assert peaks[1] < 1.5 * peaks[0]


async def test_an_import_that_was_cut_short_goes_on_and_repeats_nothing(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "IMPORT_RECORDS", 4)
    file, durable = history_file(tmp_path, 10, 1), Appender.durable

    async def failing(appender):
        events = await durable(appender)
        if appender.stream.endswith("/imported"):
            raise Unavailable
        return events

    with monkeypatch.context() as patch:
        patch.setattr(Appender, "durable", failing)
        with pytest.raises(Unavailable):
            await serve(history=file)
    records = (await Api(await serve(history=file)).get("/history"))["records"]
    assert [(record["index"], record["prompt"]) for record in records] == [(n + 1, str(n)) for n in range(9, -1, -1)]
