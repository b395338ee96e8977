"""The query for runs, on every backend."""

from types import SimpleNamespace

import pytest

from agentlog.log import search
from agentlog.log.events.sessions import SESSION_OPENED
from agentlog.log.keys import Keys
from agentlog.log.runs import find_run
from agentlog.log.search import RunFilter, find_runs
from tests.support.logs import accept, end

KEYS = Keys(bytes(32))
CALLEES = {"bot": SimpleNamespace(id="id-of-bot")}
FIRST, REUSED, RIVALS = (KEYS.run_id(*key) for key in [("acme", "r1", 0), ("acme", "r1", 1), ("rival", "r1", 0)])


@pytest.fixture
async def store(store):
    """Six runs, oldest first, and a session whose id was used twice."""
    await end(accept(store, FIRST, owner="acme", company="a", agent="id-of-bot", conversation="ab")).durable()
    await end(accept(store, REUSED, owner="acme", company="a", conversation="ab", turn=2), status="failed").durable()
    await end(accept(store, RIVALS, owner="rival", company="b", agent="id-of-bot")).durable()
    await end(accept(store, "ab01", owner="token:x", strategy="debate", conversation="old")).durable()
    await end(accept(store, "ab02", owner="token:x", conversation="new"), status="cancelled").durable()
    await accept(store, "ac03", owner="token:x", conversation="new", turn=2).durable()
    for generation, conversation in enumerate(["old", "new"], 1):
        stream = f"{KEYS.session_prefix('s')}{generation:010}"
        await store.record(stream, SESSION_OPENED, {"conversation": conversation}, {"session_id": "s"})
    return store


async def found(store, size=100, **fields):
    """The ids on every page."""
    run_ids, before = [], None
    while True:
        page = await find_runs(store, RunFilter(**fields), size, before, keys=KEYS, callees=CALLEES)
        assert len(page.runs) <= size and (page.runs or not before)
        run_ids += [run.id for run in page.runs]
        if page.next is None:
            return run_ids
        before = await find_run(store, page.next)


@pytest.mark.parametrize("common_prefix_runs", [search.COMMON_PREFIX_RUNS, 1])
async def test_each_field_picks_its_runs_in_pages_of_any_size(store, monkeypatch, common_prefix_runs):
    monkeypatch.setattr(search, "COMMON_PREFIX_RUNS", common_prefix_runs)
    cases = [
        ({}, ["ac03", "ab02", "ab01", RIVALS, REUSED, FIRST]),
        ({"owner": "acme"}, [REUSED, FIRST]),
        ({"company": "b"}, [RIVALS]),
        ({"agent": "bot"}, [RIVALS, FIRST]),
        ({"agent": "id-of-bot", "owner": "acme"}, [FIRST]),
        ({"agent": "nobody"}, []),
        ({"strategy": "debate"}, ["ab01"]),
        ({"strategy": "solo", "owner": "token:x"}, ["ac03", "ab02"]),
        ({"statuses": ("failed", "running", "failed", "cancelled")}, ["ac03", "ab02", REUSED]),
        ({"conversation": "ab", "statuses": ("completed",)}, [FIRST]),
        ({"session_id": "s"}, ["ac03", "ab02"]),
        ({"session_id": "s", "conversation": "old"}, []),
        ({"session_id": "never opened"}, []),
        ({"request_id": " r1 "}, [RIVALS, REUSED, FIRST]),
        ({"request_id": "r1", "owner": "acme", "statuses": ("failed",)}, [REUSED]),
        ({"request_id": ""}, []),
        ({"id_prefix": "AB0"}, ["ab02", "ab01"]),
        ({"id_prefix": "ab0", "strategy": "debate"}, ["ab01"]),
        ({"id_prefix": "session"}, []),
        ({"any_id": "ab"}, ["ab02", "ab01", REUSED, FIRST]),
        ({"any_id": "r1", "company": "b"}, [RIVALS]),
        ({"any_id": RIVALS}, [RIVALS]),  # it is the id of the run and of its conversation
    ]
    for fields, expected in cases:
        assert await found(store, **fields) == await found(store, 1, **fields) == expected, fields


async def test_since_includes_its_moment_and_until_does_not(store):
    moment = (await find_run(store, "ab01")).started_at
    assert await found(store, since=moment) == ["ac03", "ab02", "ab01"]
    assert await found(store, until=moment, request_id="r1") == [RIVALS, REUSED, FIRST]
    assert await found(store, until=moment, id_prefix="ab01") == []
