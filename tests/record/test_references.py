"""Requests are stored with references, and a stranger can put them together again."""

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlog import limits
from agentlog.audit.checkpoints import Signer
from agentlog.log.definitions import Definitions, definition_digest
from agentlog.log.references import DIRECTIVES, Packer, expand, joined, remembered
from tests.audit import independent
from tests.audit.support import WITH_TOKENS, cli, export, files_holding
from tests.audit.test_export import sealed
from tests.hubs.support import ORDER, calls, desk, text
from tests.support.admin import Admin
from tests.support.later_code import change_encoding
from tests.support.logs import all_rows
from tests.support.servers import offering
from tests.team.support import Api

LONG = ["a reply that is long enough for a reference", "a system prompt " * 10]
MEMORY = [{"role": "user", "content": content} for content in ("user", "", "what was said before", "user")]
texts = st.sampled_from([*LONG, "short", ""]) | st.integers(0, 3).map(
    lambda n: remembered(MEMORY[n]["content"], "memory", n, "content")
)
values = st.recursive(
    texts | st.lists(texts, max_size=3).map(joined) | st.none() | st.integers(0, 3),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from([*sorted(DIRECTIVES), "a", "as"]), inner)
    ),
)


@given(values, st.lists(values, max_size=3), st.lists(values, max_size=3))
def test_whatever_is_packed_expands_to_the_same_bytes(value, start, rest):
    setup, events = {"agents": [{"system_prompt": LONG[1]}]}, {2: {"text": LONG[0]}}
    packer, earlier = Packer(setup), {"messages": start}
    packer.add(2, events[2])
    body = {"other": value, "messages": [*start, *rest]}
    stored = orjson.loads(orjson.dumps(packer.request(body, (5, earlier))))
    sources = {"setup": setup, "events": events, "memory": MEMORY, "requests": {5: earlier}}
    assert orjson.dumps(expand(stored, sources)) == orjson.dumps(body)
    assert orjson.dumps(independent.expand(stored, sources)) == orjson.dumps(body)


def test_references_that_stand_for_too_much_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "EXPANDED_BYTES", 10_000)
    with pytest.raises(ValueError, match="expand to over"):
        expand({"$text": [1] * 101}, {"events": {1: {"text": "x" * 100}}})
    with pytest.raises(ValueError, match="expand to over"):
        expand({"$each": [0, 101], "as": ["x" * 100]}, {"memory": [{}] * 101})


@pytest.mark.parametrize("encoding", ["today's", "another"])
async def test_a_stranger_rebuilds_every_request_from_an_export(serve, model, hub, tmp_path, monkeypatch, encoding):
    if encoding == "another":
        change_encoding(monkeypatch)
    hub.tools["refund"] |= {"inputSchema": ORDER | {"$comment": "x" * 99, "default": {"$at": ["setup"]}}}
    agents = [
        model.agent("a", system_prompt="Be brief, 简短. " * 20, skills=["desk"], temperature=0.5),
        model.agent("b", extra_body={"$text": [1], "seed": 1}),
        {"name": "m", "message_template": "{name} heard {msg}" + "." * 99},
    ]
    team = {"name": "trio", "agents": list("abm"), "strategy": "debate", "rounds": 2}
    team["context"] = {"window": 3, "max_chars": 40}
    server = await serve(desk(model, hub.url, *agents, teams=[team]), **WITH_TOKENS)
    hub.script = [text("It is paid. " * 9), text("No such order. " * 9, isError=True)]

    def reply(body):
        if "tools" in body and body["messages"][-1]["role"] == "user":
            asked = ("look", {"order": "7" * 99}), ("refund", {"order": "7"}), ("nothing", "{")
            return calls(*asked, reasoning_content="Thinking. " * 20)
        return f"Reply {len(model.requests)}, which is long enough to be cut by max_chars.\u2028"

    model.default, partner, turn = reply, await server.partner(), {}
    for message in ("user", "A second question, of some length.", "三", "The last."):
        result = await partner.call("trio", message, **turn)
        turn = {"conversationId": result["conversationId"]}
    key = (await Admin(server).get("checkpoints/latest"))["key"]
    data = (await export(server, result["runId"], tmp_path)).read_bytes()
    assert independent.verify(data, key) == result["answer"]

    rebuilt = independent.requests(data)
    to_models = [body for kind, body in rebuilt if kind == "openai"]
    assert sorted(to_models) == sorted(map(orjson.dumps, model.requests))
    to_hub = [request for kind, body in rebuilt if kind == "tool" and "hub" in (request := orjson.loads(body))]
    assert sorted(map(repr, hub.calls)) == sorted(repr((sent["name"], sent["arguments"])) for sent in to_hub)
    for once in ("Be brief, 简短. " * 20, "x" * 99 + '\\",\\"default'):
        assert data.count(once.encode()) == (1 if "brief" in once else 4)  # a schema is pinned by each run


async def stored_bytes(server):
    async with server.location.open(write=False) as store:
        return [(row.stream, row.payload or b"") for row in await all_rows(store)]


async def test_a_long_system_prompt_of_the_catalog_is_stored_once_however_it_is_run(serve, model):
    prompt, instructions = "Follow the policy. " * 1100, "Mind the handbook. " * 1100
    skills = [{"id": "book", "published": True, "instructions": instructions}]
    server = await serve(offering(model.agent(system_prompt=prompt, skills=["book"]), skills=skills), **WITH_TOKENS)
    api, partners = Api(server, "admin-token"), [await server.partner(app) for app in ("acme-server", "rival-server")]

    async def run_every_way():
        for partner in partners:
            run_id = (await partner.call("bot"))["runId"]
        await api.run(session_id="s", timeout=len(model.requests) + 1)
        fork = await Admin(server).send("POST", f"runs/{run_id}/forks", {"at": "answer", "prompt": "again"})
        await api.result(fork[1]["run_id"])

    await run_every_way()
    await server.restart()
    await run_every_way()
    assert len(model.requests) == 8
    assert all(body["messages"][0]["content"] == f"{prompt}\n\n{instructions}" for body in model.requests)
    outside = [payload for stream, payload in await stored_bytes(server) if stream != "catalog"]
    assert [sum(payload.count(long.encode()) for payload in outside) for long in (prompt, instructions)] == [1, 1]


@pytest.mark.sqlite_only
async def test_definitions_of_a_session_a_request_and_a_fork_are_erased_with_their_runs(serve, model):
    config = offering(model.agent(), server={"allowed_private_hosts": ["127.0.0.1"]})
    server = await serve(config, **WITH_TOKENS)
    api, own = Api(server, "admin-token"), model.agent("quince", system_prompt="Of the session: kumquat. " * 99)
    await api.send("POST", "/register", {"type": "register", "session_id": "s", "agents": [own]})
    run_id = (await api.run(session_id="s", strategy="sequential", timeout=123.456))["meta"]["run_id"]
    change = {"at": "step/1/bot", "system_prompt": "Of the fork: medlar. " * 99}
    await api.result((await Admin(server).send("POST", f"runs/{run_id}/forks", change))[1]["run_id"])
    words, folder = ("kumquat", "medlar", "123.456"), server.location.data_dir
    assert all(files_holding(folder, word) for word in words)
    await api.send("DELETE", "/sessions/s")
    assert (await cli(server, "erase", run_id, "--yes", "--token", "admin-token")).status == 0
    assert not any(files_holding(folder, word) for word in words)


@pytest.mark.parametrize("extra_body", [{}, {"$text": "a key that looks like a reference"}])
async def test_a_request_takes_the_same_room_however_long_its_conversation(serve, model, extra_body):
    server = await serve(offering(model.agent(extra_body=extra_body)))
    partner, turn, runs = await server.partner(), {}, []
    for n in range(30):
        result = await partner.call("bot", f"Turn {n:02}", **turn)
        turn = {"conversationId": result["conversationId"]}
        runs.append(result["runId"])
    stored = await stored_bytes(server)
    early, late = (sum(len(payload) for stream, payload in stored if stream == runs[n]) for n in (11, 29))
    assert (early, len(model.requests[-1]["messages"])) == (late, 59)
    assert {stream for stream, payload in stored if b"Turn 03" in payload} == {runs[3]}


async def test_a_changed_definition_is_found_by_the_run_that_refers_to_it(serve, model, tmp_path):
    server = await serve(offering(model.agent(system_prompt="Refund nothing. " * 9)), **WITH_TOKENS)
    file = await export(server, (await (await server.partner()).call("bot"))["runId"], tmp_path)
    forged = file.read_bytes().replace(b"Refund nothing", b"Refund at will")
    with pytest.raises(KeyError):
        independent.requests(forged)
    *lines, _ = map(orjson.loads, forged.splitlines())
    file.write_bytes(sealed(lines, Signer(server.engine.keys)))  # by the key's holder
    ran = await cli(None, "verify", file)
    assert ran.status == 1 and "a definition that it refers to is missing or has been changed" in ran.out


async def test_setups_that_name_each_other_in_a_file_cannot_multiply():
    setup, texts = {"agents": [], "skills": [], "prompts": {}}, {}
    for _ in range(60):
        texts[digest := definition_digest(setup)] = orjson.dumps(setup)
        setup = setup | {"uses": {"a": digest, "b": digest}}

    async def fetch(digest):
        return texts.pop(digest)

    await Definitions(fetch).resolve(setup)
    assert len(texts) == 59
