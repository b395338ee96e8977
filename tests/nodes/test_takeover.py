"""Taking over many runs at once."""

import asyncio

from agentlog.log.postgres.connections import Connections
from tests.support.servers import offering
from tests.support.waiting import until

RUNS = 100


async def test_a_takeover_makes_a_few_trips_to_the_database_and_not_one_for_each_run(serve, node, model, monkeypatch):
    """On a busy node every trip is slow, so their number decides how long a takeover lasts."""
    a, b = [await serve(offering(model.agent()), location=node(name)) for name in "ab"]
    partner, reply, reads, fetch = await a.partner(), model.default, [], Connections.fetch
    model.default = [asyncio.Event()]
    for _ in range(RUNS):
        async with partner.start("bot") as response:
            assert response.status == 200
    await until(lambda: model.open == RUNS)

    def counting(connections, sql, *params, **options):
        if "AS wanted" in sql:
            reads.append(sql)
        return fetch(connections, sql, *params, **options)

    async def all_completed():
        return [run.status for run in await b.runs()] == ["completed"] * RUNS

    monkeypatch.setattr(Connections, "fetch", counting)
    model.default = reply
    await a.stop()
    await until(lambda: len(model.requests) == 2 * RUNS)
    assert 0 < len(reads) < RUNS / 4
    await until(all_completed)
