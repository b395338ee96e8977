"""Phrases, labels and tools, on every backend, however far the index has come."""

import asyncio

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlog.engine.strategies import STRATEGIES
from agentlog.log import content_search, filters, sqlite_index, text_index
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.events.runs import RUN_ACCEPTED, STEP_FINISHED, STEP_STARTED
from agentlog.log.filters import BadFilter, read_filter
from agentlog.log.phrases import Phrase, tokens
from agentlog.log.postgres import index as postgres_index
from agentlog.log.runs import find_run
from agentlog.log.search import find_runs
from agentlog.messages import Message, ToolCall
from tests.support.logs import end
from tests.support.waiting import until

TEXTS = {
    "order": "My Order #A-1042 never ARRIVED.",
    "shuffled": "arrived? never; order",
    "chinese": "汇总今天未完成的订单A7，谢谢",
    "german": "Die STRASSE ist gesperrt, İstanbul auch",
    "hindi": "मेरी किताब कहाँ है",
    "korean": "주문이 도착하지 않았어요 👍🏽",
    "syntax": 'a "quoted" OR NEAR(x) 100% col:value* \0 it\'s',
}
CASES = {
    "never arrived": ["order"],
    "order a 1042": ["order"],
    "ORDER": ["shuffled", "order"],
    "104": [],
    "arrived order": [],
    "订单": ["chinese"],
    "单": ["chinese"],
    "的订单ａ７": ["chinese"],
    "单订": [],
    "straße": ["german"],
    "istanbul": ["german"],
    "किताब": ["hindi"],
    "काताब": [],
    "주문": ["korean"],
    "👍": ["korean"],
    '"quoted" OR near(': ["syntax"],
    "order OR strasse": [],
    "it's": ["syntax"],
    "ord*": [],
}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(sqlite_index, "SPAN", 8)
    monkeypatch.setattr(sqlite_index, "COMMON_RUNS", 1)
    monkeypatch.setattr(postgres_index, "_AMONG_RECENT", postgres_index._AMONG_RECENT.replace("2000", "3"))
    monkeypatch.setattr(content_search, "CANDIDATES", 2)


def start(store, run_id, text, labels=None, **facts):
    appender = store.appender(run_id)
    admission = {"origin": "partner", "owner": "app", "strategy": "solo", "conversation": run_id, "turn": 1} | facts
    appender.append(RUN_ACCEPTED, admission, {"text": text, "labels": labels or {}})
    return appender


def answer(appender, text, data=None, step="answer", **facts):
    appender.append(STEP_FINISHED, {"step": step, "ms": 1, **facts}, {"text": text, "data": data})
    return appender


async def found(store, size=2, complete=True, **fields):
    run_ids, before = [], None
    while True:
        page = await find_runs(store, read_filter(**fields), size, before, complete=complete)
        run_ids += [run.id for run in page.runs]
        if page.next is None:
            return run_ids
        before = await find_run(store, page.next)


async def proposed(store, text):
    return [run async for page in store.index.runs_with(tokens(text), 2**62) for run in page]


async def test_phrases_are_found_before_and_after_they_are_indexed_and_after_a_rebuild(store):
    for run_id, text in TEXTS.items():
        await end(start(store, run_id, text)).durable()
    for step in (store.flush, store.index.catch_up, store.rebuild):
        await step()
        assert {phrase: await found(store, q=phrase) for phrase in CASES} == CASES
    assert len(await proposed(store, "never arrived")) == 1  # the index itself knows the order of words
    page = await find_runs(store, read_filter(q="order a 1042"), 5)
    assert page.matches == {"order": ("message", "My ", "Order #A-1042", " never ARRIVED.")}


async def test_a_run_is_found_by_all_its_parts_while_only_some_are_indexed(store):
    for n in range(9):
        await end(start(store, f"other{n}", "hello", {"tier": "free"}, owner="other")).durable()
    run = start(store, "run", "hello", {"tier": "gold"}, strategy="debate")
    await end(start(store, "later", "hello")).durable()
    await store.index.catch_up()
    call = ToolCall("1", "refund", r'{"note": "line\nbroken \u8ba2\u5355"}')
    answer(run, "One moment", Message("assistant", ("", call)).reply_data(), agent_id="clerk")
    run.append(STEP_STARTED, {"step": "answer/turn/1/tool/1", "kind": "tool"}, {"tool": "refund"})
    await answer(run, "the hub's result", step="answer/turn/1/tool/1").durable()
    for step in (store.flush, store.rebuild):
        await step()
        for fields in ({"q": "one moment"}, {"q": "broken 订单"}, {"tool": "refund"}, {"agent": "clerk"}):
            assert await found(store, label=["tier=gold"], **fields) == await found(store, **fields) == ["run"]
        assert await found(store, q="result") == await found(store, q="hello", tool="other") == []
        assert await found(store, label=["tier"], app="other") == [f"other{n}" for n in reversed(range(9))]
        assert await found(store, q="hello", conversation="other3", status=["ok", "error"]) == ["other3"]
        assert await found(store, q="hello", app="app", status=["running", "ok"]) == ["later", "run"]


async def test_an_answer_in_json_is_searched_without_its_escapes(store):
    answers = {"json": r'{"note": "Dear\nZo\u00eb \ud83d\udc4d"}', "half": r'["a\nb \ud83d"]', "path": r"C:\new"}
    for run_id, text in answers.items():
        await answer(start(store, run_id, "hi"), text).durable()
    await store.index.catch_up()
    assert [await found(store, q=phrase) for phrase in ("dear zoë 👍", "a b", "new")] == [["json"], ["half"], ["path"]]


async def test_a_history_that_came_with_a_run_is_searched_but_not_a_forks_copy(store):
    turns = [{"turn": 0, "question": "my old question", "answer": None, "calls": []}]
    for run_id, facts in {"given": {"owner": "parent"}, "fork": {"parent": "given"}}.items():
        admission = {"origin": "partner", "owner": "app", "strategy": "solo", "conversation": run_id, "turn": 1}
        await store.record(run_id, RUN_ACCEPTED, admission | facts, {"text": "hi", "turns": turns})
    await store.index.catch_up()
    assert await found(store, q="old question") == ["given"]


async def test_a_lagging_index_says_so_and_a_complete_search_reads_what_it_lacks(store, monkeypatch):
    monkeypatch.setattr(content_search, "UNINDEXED", 2)
    for run_id in "abcd":
        await end(start(store, run_id, "hello")).durable()
        if run_id == "a":
            await store.index.catch_up()
    assert (await found(store, q="hello", complete=False), await found(store, q="hello")) == (list("da"), list("dcba"))
    assert (await find_runs(store, read_filter(q="hello"), 1)).lag_seconds > 0
    following = asyncio.create_task(store.follower.run())

    async def is_current():
        return not (await find_runs(store, read_filter(q="hello"), 1)).lag_seconds

    await until(is_current)
    following.cancel()
    await asyncio.wait([following])
    assert await found(store, q="hello", complete=False) == list("dcba")


async def test_an_erasure_overtakes_text_that_was_read_but_not_yet_indexed(store, monkeypatch):
    monkeypatch.setattr(text_index, "PAGE", 4)
    runs = {name: end(start(store, name, f"{name} shared")) for name in ("early", "kept", "late")}
    await store.flush()
    add, has_read, may_add = store.index._add, asyncio.Event(), asyncio.Event()

    async def slowly(*commit):
        has_read.set()
        await may_add.wait()
        await add(*commit)

    monkeypatch.setattr(store.index, "_add", slowly)
    indexing = asyncio.create_task(store.index.catch_up())
    await has_read.wait()
    for name in ("early", "late"):
        runs[name].append(STREAM_ERASED, {"actor": "test"}, {})
    await store.flush()
    may_add.set()
    await indexing
    assert await proposed(store, "late") and await found(store, q="shared") == ["kept"]
    await store.index.purge()
    assert [len(await proposed(store, word)) for word in ("early", "late", "shared")] == [0, 0, 1]
    await end(start(store, "next", "shared")).durable()
    await store.index.purge()
    assert await found(store, q="shared") == ["next", "kept"]


@given(st.text(), st.text(min_size=1, max_size=8), st.text())
def test_the_index_has_every_token_of_a_phrase_that_a_text_has(before, typed, after):
    text, phrase = f"{before} {typed} {after}", Phrase(typed)
    if phrase.tokens:
        assert phrase.tokens <= tokens(text)
        match = phrase.find("message", text)
        assert match and "".join(match[1:]) in text


@pytest.mark.parametrize(
    ("name", "value"),
    [("q", "?!"), ("q", "x" * 501), ("subject", ""), ("label", ["=x"]), ("company", ""), ("code", "NOPE")],
)
def test_a_bad_filter_is_refused_by_name(name, value):
    with pytest.raises(BadFilter, match=f"^{name}: "):
        read_filter(**{name: value})


def test_the_filter_knows_every_strategy():
    assert set(filters.STRATEGIES) == set(STRATEGIES)


async def test_long_texts_are_indexed_a_few_at_a_time(store, monkeypatch):
    monkeypatch.setattr(text_index, "PAGE_BYTES", 1000)
    monkeypatch.setattr(text_index, "COMMIT_SECONDS", 0)
    for n in range(3):
        await end(start(store, f"run{n}", f"word{n} " * 200)).durable()
    assert await store.index._advance(await store.settled())
    assert [len(await proposed(store, f"word{n}")) for n in range(3)] == [1, 0, 0]
    await store.index.catch_up()
    assert [len(await proposed(store, f"word{n}")) for n in range(3)] == [1, 1, 1]


@pytest.mark.parametrize("damage", [b"{broken", b"[]", b'{"text": 5}', b'{"text": "", "data": {"message": 5}}'])
async def test_a_damaged_payload_stops_neither_the_index_nor_a_search(store, damage):
    appender = start(store, "damaged", 5)
    appender.append(STEP_FINISHED, {"step": "answer", "ms": 0}, {}, stored=orjson.Fragment(damage))
    appender.append(STEP_FINISHED, {"step": "later", "ms": 0}, {"text": "still readable"})
    await end(appender).durable()
    await store.index.purge()
    assert await found(store, q="still readable") == ["damaged"]
