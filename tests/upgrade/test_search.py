"""Runs of the first release are found and summed, before the upgrade and after it."""

from agentlog.log.filters import read_filter
from agentlog.log.phrases import tokens
from agentlog.log.spending import UsageQuery
from agentlog.runtime.queries import open_queries
from tests.upgrade.old_stores import RUNS

FILTERS = [{"q": "LOOK lost"}, {"q": "order 7", "tool": "refund"}, {"q": "好 and 🙂", "agent": "clerk"}]


async def answers(location):
    async with open_queries(location) as queries:
        found = [[run.id async for run in queries.each(read_filter(**fields))] for fields in FILTERS]
        assert (await queries.find(read_filter(subject="anyone"), 1)).runs == []
        return found, await queries.usage(UsageQuery(("company", "agent")))


async def test_old_runs_are_found_and_summed(old_store):
    found, sums = before = await answers(old_store)
    assert all(RUNS["tool loop"] in run_ids for run_ids in found)
    assert any(row.key == ("acme", "clerk") and row.prompt_tokens for row in sums)
    async with old_store.open(write=True) as store:
        await store.index.catch_up()
        assert await anext(store.index.runs_with(tokens("look lost"), 2**62))
    assert await answers(old_store) == before
