"""What every backend must do."""

import asyncio
from contextlib import aclosing

import pytest

from agentlog.errors import Code, Refused
from agentlog.log.appender import Conflict
from agentlog.log.event import DAY, EventType, now
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.events.runs import RUN_PAUSED, RUN_RESUMED
from agentlog.log.keys import Keys
from agentlog.log.quotas import Quota
from agentlog.log.runs import find_run, last_turn, runs_with_prefix, unfinished_runs
from agentlog.log.search import RunFilter, find_runs
from agentlog.log.store import PAGE, InvalidWrite
from agentlog.log.subscriptions import MOST_HELD
from agentlog.log.vault import Vault
from agentlog.log.waits import due_waits
from tests.support.logs import NOTED, accept, all_rows, end, is_chain, note


async def outcomes(appenders):
    return await asyncio.gather(*(appender.durable() for appender in appenders), return_exceptions=True)


async def test_events_come_back_byte_for_byte_after_reopening(location):
    text = 'NUL \0, \\u0000, \u2028, 汉字, 🙂 and {"b": 1.0, "a": 1}'
    async with location.open(write=True) as store:
        appender = accept(store, "run", extra=text)
        note(appender, text)
        written = await end(appender).durable()
    async with location.open(write=False) as store:
        assert await store.read("run") == written
        assert is_chain(await store.rows("run"))
        assert (await find_run(store, "run")).status == "completed"


async def test_of_two_appenders_at_one_seq_the_second_is_refused_whole_and_for_good(store):
    first, second = store.appender("s"), store.appender("s")
    note(first, "first")
    note(second), note(second)
    won, lost = await outcomes([first, second])
    assert isinstance(lost, Conflict)
    assert await store.read("s") == won
    with pytest.raises(Conflict):
        note(second)


async def test_batched_reads_give_each_stream_its_own_events_or_none(store):
    for name in ("1", "12"):
        note(appender := store.appender(name), name)
        await appender.durable()
    pages = await asyncio.gather(*map(store.read_batched, ["12", "2", "1", "12", "123"] * 20))
    assert [[event.stream for event in page] for page in pages] == [["12"], [], ["1"], ["12"], []] * 20


async def test_a_turn_of_a_conversation_is_taken_once(store):
    _, lost = await outcomes([accept(store, name, conversation="c") for name in "ab"])
    assert isinstance(lost, Conflict)
    assert (await last_turn(store, "c")).id == "a"
    assert await store.read("b") == []


async def test_one_bad_append_does_not_fail_its_neighbours(store):
    await accept(store, "7").durable()
    appenders = [accept(store, str(n), **({"owner": None} if n == 12 else {})) for n in range(20)]
    failed = [n for n, outcome in enumerate(await outcomes(appenders)) if isinstance(outcome, Exception)]
    assert failed == [7, 12]
    assert [row.position for row in await all_rows(store)] == list(range(1, 20))
    assert await store.query("SELECT running, total FROM quotas") == [(19, 19)]


@pytest.mark.parametrize("ticks", [0, 1, 2, 3, 5, 8])
async def test_a_task_cancelled_in_mid_append_leaves_no_gap_and_no_lock(store, ticks):
    appender = store.appender("s")

    async def keep_appending():
        while True:
            note(appender)
            await appender.durable()

    task = asyncio.create_task(keep_appending())
    await store.next("s", 0)
    for _ in range(ticks):
        await asyncio.sleep(0)
    task.cancel()
    last = note(appender)
    await appender.durable()
    await store.execute("INSERT INTO secrets VALUES (?, ?)", "name", b"value")
    assert is_chain(await store.rows("s"))
    assert await store.last("s") == last


async def test_many_writers_to_one_stream_all_get_in(store):
    await asyncio.gather(*(store.record("s", NOTED, {"n": n}, {}) for n in range(12)))
    assert sorted(event.envelope["n"] for event in await store.read("s")) == list(range(12))
    assert is_chain(await store.rows("s"))


async def test_a_follower_gets_every_event_once_from_any_cursor(store):
    appender, total = store.appender("s"), 2 * PAGE + 50

    async def follow(after):
        async with aclosing(store.follow("s", after)) as events:
            return [(await anext(events)).seq for _ in range(total - after)]

    followers = [asyncio.create_task(follow(after)) for after in (0, 3, PAGE + 1)]
    for n in range(total):
        note(appender)
        if n % 37 == 0:
            await appender.durable()
    assert await asyncio.gather(*followers) == [list(range(after + 1, total + 1)) for after in (0, 3, PAGE + 1)]
    assert await follow(0) == list(range(1, total + 1))


async def test_events_that_can_wait_come_with_the_first_that_cannot_or_once_there_are_many(store):
    appender = store.held["s"] = store.appender("s")

    async def following(texts):
        reader = asyncio.create_task(store.next("s", appender.seq, lambda event: event.payload["text"] == "later"))
        await asyncio.sleep(0)
        for text in texts:
            assert not reader.done()
            note(appender, text)
            await appender.durable()
            await asyncio.sleep(0)
        return [event.payload["text"] for event in await reader]

    for texts in (["later", "later", "now"], ["now"], ["later"] * MOST_HELD):
        assert await following(texts) == texts


async def test_a_burst_is_spread_over_commits_in_its_order_and_a_flush_covers_all_of_it(store):
    for flushes in (False, True):
        appenders = [store.appender(f"{flushes}/{n}") for n in range(200)]
        events = list(map(note, appenders))
        await (store.flush() if flushes else outcomes(appenders))
        assert [appender.committed for appender in appenders] == [1] * 200
        assert [row.event() for row in (await all_rows(store))[-200:]] == events
    assert store.lag == 0


async def test_a_quota_is_claimed_with_the_run_and_freed_by_its_pause_or_end(store):
    quota = Quota("app", 3, None)
    appenders = [accept(store, str(n), quota) for n in range(5)]
    refused = [outcome.code for outcome in await outcomes(appenders) if isinstance(outcome, Refused)]
    assert refused == [Code.QUOTA_EXCEEDED] * 2
    assert await store.read("4") == []
    appenders[0].append(RUN_PAUSED, {"hub": "h"}, {})
    await outcomes([appenders[0], end(appenders[1])])
    later = await outcomes([accept(store, name, quota) for name in "abc"])
    assert [isinstance(outcome, Refused) for outcome in later] == [False, False, True]
    appenders[0].append(RUN_RESUMED, {}, {}, quota._replace(new=False))
    with pytest.raises(Refused):
        await appenders[0].durable()


async def test_a_daily_quota_starts_again_the_next_day(store, monkeypatch):
    quota = Quota("app", 100, 2)
    today = [(await outcomes([end(accept(store, name, quota))]))[0] for name in "abc"]
    assert [isinstance(outcome, Refused) for outcome in today] == [False, False, True]
    monkeypatch.setattr("agentlog.log.appender.now", lambda: now() + DAY)
    tomorrow = await outcomes([accept(store, name, quota) for name in "cde"])
    assert [isinstance(outcome, Refused) for outcome in tomorrow] == [False, False, True]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM events",
        "UPDATE events SET envelope = '{}'",
        "UPDATE events SET seq = seq + 10",
        "UPDATE events SET payload = digest",
        "UPDATE events SET payload = NULL, salt = NULL",
    ],
)
async def test_events_cannot_be_deleted_or_changed(store, statement):
    await end(accept(store, "run")).durable()
    before = await all_rows(store)
    with pytest.raises(InvalidWrite) as refusal:
        await store.execute(statement)
    assert "never" in str(refusal.value.__cause__)
    assert await all_rows(store) == before


async def test_an_erasure_blanks_its_own_stream_and_keeps_the_hashes(store):
    await outcomes([end(accept(store, name)) for name in "ab"])
    before = await all_rows(store)
    await store.record("a", STREAM_ERASED, {"actor": "me"}, {})
    await store.scrub()
    *after, erasure = await all_rows(store)
    assert after == [row._replace(salt=None, payload=None) if row.stream == "a" else row for row in before]
    assert erasure.payload == b"{}"
    assert [(await find_run(store, name)).erased for name in "ab"] == [1, 0]


async def test_a_server_adopts_the_running_runs_that_the_last_one_left(location):
    async with location.open(write=True) as store:
        running, paused = accept(store, "running"), accept(store, "paused")
        paused.append(RUN_PAUSED, {"hub": "h"}, {})
        await outcomes([running, paused, end(accept(store, "ended"))])
    async with location.open(write=True) as store:
        assert await store.adopt() == await store.adopt() == ["running"]
        assert {run.id for run in await unfinished_runs(store)} == {"running", "paused"}


async def test_text_is_ordered_by_its_bytes_and_odd_parameters_find_nothing(store):
    names = ["a-2", "a1", "B", "b", "é"]
    await outcomes([accept(store, name) for name in names])
    assert await store.query("SELECT id FROM runs ORDER BY id") == [(name,) for name in sorted(names)]
    assert await runs_with_prefix(store, "a", 5) == ["a-2", "a1"]
    assert await find_run(store, "b\0") is None
    assert (await find_runs(store, RunFilter(owner="app\0"), 5)).runs == []
    assert await store.read("b", after=2**62) == []
    assert await store.query("SELECT '?', count(*) FROM runs WHERE id = ?", "\0") == [("?", 0)]


async def test_sums_are_plain_numbers(store):
    await outcomes([end(accept(store, name)) for name in "ab"])
    ((tokens, cost),) = await store.query("SELECT sum(tokens), sum(cost) FROM runs")
    assert (type(tokens), tokens, type(cost), cost) == (int, 6, float, 0.5)


async def test_a_secret_is_kept_until_it_is_dropped(store):
    keys = Keys(bytes(32))
    name = await Vault(store, keys).put("holder", "a provider's key")
    assert await Vault(store, keys).put("holder", "a provider's key") == name
    assert await Vault(store, keys).get(name) == "a provider's key"
    await Vault(store, keys).drop(name)
    assert await Vault(store, keys).get(name) is None


async def test_a_reader_beside_a_writer_sees_its_commits_and_cannot_write(store, location):
    async with location.open(write=False) as reader:
        event = await store.record("s", NOTED, {}, {})
        assert await reader.last("s") == event
        assert await reader.hashes(0, await reader.settled()) == event.hash
        with pytest.raises(RuntimeError):
            await reader.record("s", NOTED, {}, {})


async def test_a_paused_run_is_due_at_its_deadline_until_it_resumes_or_ends(store):
    runs = {name: accept(store, name) for name in ("b", "a", "late", "resumed", "ended", "format1")}
    for name, until in [("b", 5), ("a", 5), ("late", 9), ("resumed", 1), ("ended", 1)]:
        runs[name].append(RUN_PAUSED, {"until": until}, {})
    default = runs["format1"].append(RUN_PAUSED, {}, {}).at + 7 * DAY
    await outcomes(runs.values())
    runs["resumed"].append(RUN_RESUMED, {}, {})
    await outcomes([runs["resumed"], end(runs["ended"])])
    assert await due_waits(store, 4, 10) == []
    assert await due_waits(store, 5, 1) == [(5, "a")]
    assert await due_waits(store, default - 1, 10, after=(5, "a")) == [(5, "b"), (9, "late")]
    assert await due_waits(store, default, 10, after=(9, "late")) == [(default, "format1")]


async def test_a_failed_constraint_is_logged_and_raised_and_not_retried(store, caplog):
    ownerless, neighbour = accept(store, "ownerless", owner=None), accept(store, "neighbour")
    with pytest.raises(InvalidWrite):
        await ownerless.durable()
    await neighbour.durable()
    assert caplog.text.count("the store refused events of ownerless") == 1
    await store.record("session", EventType("session.opened"), {"conversation": "c"}, {})
    with pytest.raises(InvalidWrite):  # a taken key, though neither a `seq` nor a turn
        await store.record("session", EventType("session.opened"), {"conversation": "c"}, {})
