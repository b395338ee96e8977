"""The examples in docs/examples, on the real frameworks."""

import asyncio
import os
import signal
import sys
from collections import Counter

import pytest

from agentlog.projections.record import Record
from tests.audit.support import WITH_TOKENS, export
from tests.hubs.support import look, refund
from tests.python.support import cut_off, ended, replayed
from tests.support.servers import ROOT, agentlog, offering
from tests.support.waiting import until

EXAMPLES = ROOT / "docs/examples"
NAMES = ["with_pydantic_ai", "with_openai_agents", "with_langgraph"]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")


def reply_to(body):
    results = sum(message["role"] == "tool" for message in body["messages"])
    return [look("7"), refund("7"), f"Done: {body['messages'][-1]['content']}"][results]


@pytest.mark.parametrize("name", NAMES)
async def test_an_agent_killed_after_any_event_ends_the_same_and_its_export_replays_offline(
    name, serve, model, monkeypatch, tmp_path
):
    for variable, value in {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-the-real-key-123"}.items():
        monkeypatch.setenv(variable, value)
    sys.path.insert(0, str(EXAMPLES))
    agent = {"name": "bot", "kind": "python", "function": f"{name}:handle", "price": {"input": 1, "output": 2}}
    server, model.default = await serve(offering(agent), **WITH_TOKENS), reply_to
    refunded = sys.modules["shop"].refunded
    refunded.clear()
    whole = await (await server.partner()).call("bot", "Refund order 7.")
    assert (whole["answer"], refunded) == ("Done: Order 7 is refunded.", ["7"])
    events = await server.events(whole["runId"])
    assert (events[-1].envelope["tokens"], events[-1].envelope["cost"]) == (45, pytest.approx(60e-6))

    for count in range(1, len(events)):
        before = Record.of(events[:count]).steps
        write = before.get("answer/refund/1", [None])[-1]
        model.requests.clear()
        refunded.clear()
        record = await cut_off(server, events, count)
        if write and not write.finished:
            assert (record.code, refunded) == ("OUTCOME_UNKNOWN", [])
        else:
            finished = sum("/model/" in step and bool(attempts[-1].finished) for step, attempts in before.items())
            assert (record.answer, refunded) == (whole["answer"], [] if write else ["7"]), count
            assert len(model.requests) == 3 - finished
        assert (await replayed(server, record.id))["verdict"] == "identical", count

    file = await export(server, whole["runId"], tmp_path)
    assert b"sk-the-real-key" not in file.read_bytes()
    config = tmp_path / "offline.yaml"
    config.write_text(f"agents: [{{name: bot, kind: python, function: '{name}:handle'}}]")
    model.requests.clear()
    env = {"PYTHONPATH": f"{ROOT}/app:{EXAMPLES}", "OPENAI_BASE_URL": f"{model.url}/"}
    status, out, err = await agentlog("replay", file, "--config", config, env=env)
    assert (status, model.requests) == (0, []), out + err
    for client in ("client", "provider", "model"):  # its connections belong to this test's loop
        vars(sys.modules[name]).pop(client, None)


@pytest.mark.skipif(not os.environ.get("LONG_TESTS"), reason="LONG_TESTS is not set")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", NAMES)
async def test_a_server_that_gets_sigkill_after_each_event_ends_the_same(name, spawn, model, tmp_path):
    kill_at, refunds, model.default = tmp_path / "kill-at", tmp_path / "refunds", reply_to
    env = {"EXAMPLE": name, "KILL_AT": str(kill_at), "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "sk-a-key-123"}
    sys.path.insert(0, str(EXAMPLES))  # a forked server takes this process's path, and ignores PYTHONPATH
    server = await spawn(offering({"name": "bot", "kind": "python", "function": "tests.python.killed:handle"}), env=env)
    whole = await (await server.partner()).call("bot", "Refund order 7.")
    runs, outcomes = {whole["runId"]}, []
    for count in range(1, len(await server.events(whole["runId"])) + 1):
        model.requests.clear()
        refunds.write_text("")
        kill_at.write_text(str(count))
        call = asyncio.create_task((await server.partner()).call("bot", "Refund order 7."))
        assert await server.process.wait() == -signal.SIGKILL
        call.cancel()
        await asyncio.gather(call, return_exceptions=True)
        (run_id,) = {run.id for run in await server.runs()} - runs
        runs.add(run_id)
        before, made = await server.record(run_id), refunds.read_text()
        assert before.last.seq == count
        await until(lambda: not model.open)
        model.requests.clear()

        record = await ended(await server.restart(), run_id)
        write = before.steps.get("answer/refund/1", [None])[-1]
        if write and not write.finished:
            assert (record.code, refunds.read_text()) == ("OUTCOME_UNKNOWN", made)
        else:
            finished = sum("/model/" in step and bool(tries[-1].finished) for step, tries in before.steps.items())
            assert (record.answer, refunds.read_text(), len(model.requests)) == (whole["answer"], "7", 3 - finished)
        outcomes.append(record.code or "the same answer")
    print(Counter(outcomes))
    status, out, err = await server.command(
        "replay", "--all", "--config", server.log_file.with_suffix(".yaml"), env=env
    )
    assert status == 0, out + err


@pytest.mark.parametrize("name", NAMES)
def test_adopting_changes_as_few_lines_as_the_docs_say(name):
    lines = (EXAMPLES / f"{name}.py").read_text().splitlines()[1:]
    adopted = [line for line in lines if "# adopted" in line]
    assert all(line in adopted for line in lines if "agentlog" in line or "run." in line)
    assert len(adopted) <= 10
    assert f"(examples/{name}.py) | {len(adopted)} |" in (ROOT / "docs/python-agents.md").read_text()
