"""A run's pages say what happened, and leave nothing out without a word."""

import html
import re

import aiohttp
import pytest
from aiohttp import web

import agentlog
from agentlog.catalog.agents import AGENT
from agentlog.log.event import GENESIS, Row, event_hash, payload_digest
from agentlog.log.store import SELECT_ROWS
from agentlog.messages import Message, ModelRequest, ToolCall, ToolResult, ToolSpec
from agentlog.outbound.protocols import PROTOCOLS
from agentlog.projections.transcript import transcript_of
from tests.console.support import Visitor, alter, replacing, setting
from tests.hubs.support import desk, look, text
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering
from tests.support.waiting import until

TABS = ("", "/step?seq=2", "/conversation", "/events", "/proof", "/replay", "/fork?seq=2")
PARROT = {"name": "parrot", "message_template": "re: {msg}"}


async def visit(server, path, token="admin-token"):
    return await (await Visitor(server).sign_in(token)).get(path)


def loaded_later(answer):
    return [html.unescape(path) for path in re.findall(r'data-load="/console([^"#]*replies[^"#]*)', answer.html)]


async def converse(server, agent, *messages):
    partner, conversation, run_ids = await server.partner(), {}, []
    for message in messages:
        result = await partner.call(agent, message, **conversation)
        conversation = {"conversationId": result["conversationId"]}
        run_ids.append(result["runId"])
    return run_ids


async def test_a_tools_error_shows_as_one_and_the_request_reads_as_messages(serve, model, hub):
    server = await serve(desk(model, hub.url, model.agent(skills=["desk"], system_prompt="Be brief.")), tokens=TOKENS)
    hub.script.append(text("no such order", isError=True))
    model.script += [look(), "Sorry."]
    (run_id,) = await converse(server, "bot", "Where is 7?")
    page = (await visit(server, f"/runs/{run_id}")).text
    assert "answer/turn/1/tool/1 Error look" in page
    assert "1 step failed on the way: look." in page
    last = (await server.record(run_id)).steps["answer/turn/2"][0].started.seq
    request = (await visit(server, f"/runs/{run_id}/step?seq={last}")).text
    said = 'System Be brief. User Where is 7\\? Assistant calls look {"order":"7"} Tool result of look .*no such order'
    assert re.search(f'{said} model bot .*tools look, refund JSON .*"messages"', request)


@pytest.mark.parametrize("api", PROTOCOLS)
def test_each_protocols_request_reads_as_the_same_messages(api):
    messages = [
        Message("user", ("hi",)),
        Message("assistant", ("Let me see.", ToolCall("c1", "look", '{"order":"7"}'))),
        Message("tool", (ToolResult("c1", "paid"),)),
    ]
    request = ModelRequest("m", "Be brief.", messages, [ToolSpec("look", "", {"type": "object"})], None, 9, {})
    agent = AGENT.validate_python({"name": "a", "kind": "openai", "base_url": "http://127.0.0.1:1"})
    body = PROTOCOLS[api].encode(request, agent)
    for recorded in (body, {"api": api, "json": body}):
        transcript = transcript_of(recorded)
        assert transcript.passages == [
            ("system", "Be brief.", None),
            ("user", "hi", None),
            ("assistant", "Let me see.", None),
            ("assistant", '{"order":"7"}', "look"),
            ("tool", "paid", "look"),
        ]
        assert (transcript.tools, transcript.options["model"]) == (["look"], "m")


def test_an_odd_request_loses_nothing_and_another_kind_is_no_transcript():
    odd = {"model": "m", "messages": [7, {"role": "user", "content": [{"type": "image", "url": "x"}]}], "tools": 1}
    assert [passage.text for passage in transcript_of(odd).passages] == ["7", '{"type":"image","url":"x"}']
    assert transcript_of({"hub": "pos", "name": "look", "arguments": {}}) is None


async def test_every_members_reply_and_failure_is_there_also_after_a_follow_up(serve, model):
    team = {"name": "all", "strategy": "broadcast", "rounds": 12, "agents": ["mock", "bot"]}
    server = await serve(
        offering({"name": "mock", "message_template": "fine"}, model.agent(), teams=[team]), tokens=TOKENS
    )
    model.script.append(web.Response(status=400, text="no good"))
    model.default = "fine too"
    first, second = await converse(server, "all", "one", "two")
    visitor = await Visitor(server).sign_in()
    page = await visitor.get(f"/runs/{first}/conversation")
    assert (page.html.count("bubble aside"), "4 earlier replies" in page.text) == (20, True)
    assert "1 step failed on the way: bot." in page.text
    assert re.search("bot round/1/bot Error .*no good", (await visitor.get(loaded_later(page)[0])).text)

    page = await visitor.get(f"/runs/{second}/conversation")
    assert "24 replies of members" in page.text
    newer = await visitor.get(loaded_later(page)[0])
    older = await visitor.get(loaded_later(newer)[0])
    assert (newer.html + older.html).count('id="said-1-') == 24
    assert (await visit(server, loaded_later(page)[0], "user-token")).status == 404


async def test_a_long_conversation_says_which_turns_it_shows_and_which_the_model_was_sent(serve, model, monkeypatch):
    for module in ("run", "run_access"):
        monkeypatch.setattr(f"agentlog.web.console.{module}.PAGE_TURNS", 1)
    team = {"name": "short", "agents": ["bot"], "context": {"window": 2}}
    server = await serve(offering(model.agent(), teams=[team]), tokens=TOKENS)
    run_ids = await converse(server, "short", *"abcdefg")
    page = await visit(server, f"/runs/{run_ids[3]}/conversation")
    assert re.search("Turns 3 to 4 of 7 .* 2 earlier turns c .* sent no turn before 3 .* 3 later turns", page.text)
    assert re.findall(r'runs/(\w+)/conversation">\d', page.html) == [run_ids[2], run_ids[5]]


async def test_a_stopped_step_keeps_what_it_had_said(serve, model):
    server = await serve(offering(model.agent()), tokens=TOKENS)
    visitor = await Visitor(server).sign_in()
    model.hold("So far so")
    async with (await server.partner()).start("bot"):
        (run,) = await server.runs()

        async def has(kind):
            return kind in [event.type for event in await server.events(run.id)]

        await until(lambda: has("step.streamed"))
        await visitor.post(f"/runs/{run.id}/cancel")
        await until(lambda: has("run.ended"))
    for tab in ("", "/conversation"):
        page = await visitor.get(f"/runs/{run.id}{tab}")
        assert "So far so As far as it came. This is no answer. EXECUTION_CANCELLED" in page.text
    assert "as far as it came Copy So far so" in (await visitor.get(f"/runs/{run.id}/step?seq=2")).text


async def patient(run: agentlog.Run) -> str:
    await run.ask("parrot", "advice")
    await run.approve("wait a day")
    await run.sleep(86400)
    return "done"


async def test_a_python_agents_question_approval_and_sleep_read_as_what_they_are(serve):
    agent = {"name": "code", "kind": "python", "function": "tests.console.test_run_pages:patient", "uses": ["parrot"]}
    people = [{"name": "ada", "role": "admin", "token": "ada-own-token"}]
    server = await serve(offering(agent, PARROT, people=people), tokens=TOKENS)
    visitor, ada = await Visitor(server).sign_in(), Admin(server, "ada-own-token")
    async with (await server.partner()).start("code"):
        (run,) = await server.runs()

        async def says(words):
            return words in (await visitor.get(f"/runs/{run.id}")).text

        await until(lambda: says("Paused after"))
        assert await says("Waiting for a person to approve")
        (approval,) = (await ada.get("approvals"))["approvals"]
        await ada.post(f"approvals/{approval['id']}", {"decision": "approve"})
        await until(lambda: says("Sleeping until"))
        page = await visitor.get(f"/runs/{run.id}")
        assert "was approved by person:ada" in page.text
        assert not re.search("Waiting|authorized|Error|failed", page.text)
        for seq in re.findall(r'id="step-(\d+)"', page.html):
            assert not re.search("Error|as it was sent", (await visitor.get(f"/runs/{run.id}/step?seq={seq}")).text)
        assert re.search(r"parrot \S+ re: advice", (await visitor.get(f"/runs/{run.id}/conversation")).text)


async def fetching(run: agentlog.Run) -> str:
    async with agentlog.http_client() as client:
        await client.post(
            f"{run.message}/chat/completions", json={"model": "m", "messages": [{"role": "user", "content": "hi"}]}
        )
        return str((await client.get(f"{run.message}/nowhere")).status_code)


async def test_a_python_agents_call_to_a_model_reads_as_messages_and_its_404_as_an_error(serve, model):
    agent = {"name": "code", "kind": "python", "function": "tests.console.test_run_pages:fetching"}
    server = await serve(offering(agent), tokens=TOKENS)
    (run_id,) = await converse(server, "code", model.url)
    page = await visit(server, f"/runs/{run_id}")
    assert re.search(r"Answer 404 1 step failed .* answer/model/1 code .* answer/request/1 Error", page.text)
    assert "Request User hi model m" in (await visit(server, f"/runs/{run_id}/step?seq=3")).text


async def test_a_chat_completion_shows_the_history_that_it_came_with(serve):
    server = await serve(offering(PARROT), tokens=TOKENS)
    said = [("user", "first"), ("assistant", "made up"), ("user", "second")]
    body = {"model": "parrot", "messages": [{"role": role, "content": words} for role, words in said]}
    key = {"Authorization": "Bearer acme-server:acme-server-secret"}
    async with server.http.post(f"{server.url}/v1/chat/completions", json=body, headers=key) as response:
        run_id = response.headers["x-request-id"]
    page = (await visit(server, f"/runs/{run_id}/conversation")).text
    assert "1 earlier turn that came with the request first made up second re: second" in page
    assert ("A chat completion" in page, "Request ID" in page) == (True, False)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("columns", "seq"),
    [("payload = NULL, salt = NULL", 1), ("payload = NULL", 3), ("payload = ''", 1), ("payload = x''", 3)],
)
async def test_a_blanked_payload_is_named_on_every_tab_and_in_the_list(serve, columns, seq):
    server = await serve(offering(PARROT), tokens=TOKENS)
    (run_id,) = await converse(server, "parrot", "hi")
    await alter(server, setting(columns, run_id, seq))
    visitor = await Visitor(server).sign_in()
    for tab in TABS:
        page = await visitor.get(f"/runs/{run_id}{tab}")
        assert (page.status, "Does not verify" in page.text, f"Event {seq} of" in page.text) == (200, True, True), tab
    page = await visitor.get("/runs")
    assert (page.status, "Does not verify" in page.text, "Erased" in page.text) == (200, seq == 1, False)


@pytest.mark.sqlite_only
async def test_an_altered_turn_is_not_shown_in_the_next_nor_exported_nor_forked(serve, model):
    server = await serve(offering(model.agent()), tokens=TOKENS)
    first, second = await converse(server, "bot", "pay 10", "and then?")
    await alter(server, replacing("pay 10", "pay 99", first, 1))
    visitor = await Visitor(server).sign_in()
    pages = {tab: await visitor.get(f"/runs/{second}{tab}") for tab in (*TABS, "/export")}
    assert not [tab for tab, page in pages.items() if "pay 99" in page.text or "Verifies" in page.text]
    assert "Does not verify Turn 1 of its conversation: event 1 of" in pages["/proof"].text
    assert "Turn 1 does not verify" in pages["/conversation"].text
    assert "has been altered" in pages["/step?seq=2"].text
    assert (pages["/export"].status, "cannot be exported" in pages["/export"].text) == (409, True)
    assert "has been altered" in (await visitor.post(f"/runs/{second}/fork?seq=2")).text
    assert len(await server.runs()) == 2
    admin = {"Authorization": "Bearer admin-token"}
    async with server.http.get(f"{server.url}/admin/v1/export?company=acme", headers=admin) as bundle:
        with pytest.raises(aiohttp.ClientPayloadError):
            await bundle.read()


@pytest.mark.sqlite_only
@pytest.mark.parametrize("columns", ["payload = CAST(replace(payload, '10', '99') AS BLOB)", "payload = NULL"])
async def test_neither_the_admin_api_nor_the_command_forks_an_altered_run(serve, columns):
    server = await serve(offering(PARROT), tokens=TOKENS)
    (run_id,) = await converse(server, "parrot", "pay 10")
    await alter(server, setting(columns, run_id, 1))
    status, answer = await Admin(server).send("POST", f"runs/{run_id}/forks", {"at": "answer"})
    assert (status, "does not verify: event 1" in answer["error"]) == (409, True)
    await server.stop()
    status, _, errors = await server.command("fork", run_id, "--at", "answer")
    assert (status, "does not verify: event 1" in errors, len(await server.runs())) == (1, True, 1)


@pytest.mark.sqlite_only
async def test_a_turn_that_was_altered_and_hashed_anew_fails_the_next_turns_proof(serve):
    server = await serve(offering(PARROT), tokens=TOKENS)
    partner = await server.partner()
    first = await partner.call("parrot", "pay 10")
    await server.restart()  # which signs, so that the turns are in different checkpoints
    second = await (await server.partner()).call("parrot", "so?", conversationId=first["conversationId"])

    def rewrite(db):
        link = GENESIS
        for row in map(
            Row._make, db.execute(f"{SELECT_ROWS} WHERE stream = ? ORDER BY seq", [first["runId"]]).fetchall()
        ):
            payload = row.payload.replace(b"pay 10", b"pay 99")
            digest = payload_digest(row.salt, payload)
            link = event_hash(link, digest, *row[1:7])
            sql = "UPDATE events SET payload = ?, digest = ?, hash = ? WHERE position = ?"
            db.execute(sql, (payload, digest, link, row.position))

    await alter(server, rewrite)
    assert "Does not verify Turn 1 of its conversation" in (await visit(server, f"/runs/{second['runId']}/proof")).text
