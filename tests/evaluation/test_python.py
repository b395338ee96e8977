"""A change of a python agent's code. Each check is a process of its own, which imports the code as it is then."""

import orjson
import yaml

from tests.support.servers import environment, offering

CODE = """
import agentlog, pathlib
from agentlog import step

def note(what):
    with (pathlib.Path(__file__).parent / "calls").open("a") as calls:
        calls.write(what + "\\n")

@step(risk="read")
async def look(order: str) -> dict:
    note("look")
    return {"paid": True}

@step
async def refund(order: str) -> None:
    note("refund")

async def handle(run):
    order, today = run.message, await run.now()
    await look(order)
    await run.sleep(0.01)
    await refund(order)
    async with agentlog.http_client() as http:
        body = {"model": "m", "messages": [{"role": "user", "content": f"Confirm {order} at {today}"}]}
        reply = await http.post("URL/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]
"""
CHANGES = {
    'await look(order)': 'await look("other" if order == "read" else order)',
    'await refund(order)': 'await refund("wrong" if order == "write" else order)',
    'f"Confirm {order}': 'f"Confirm {order * (1 + (order == \'answer\'))}',
    "    await run.sleep": '''    assert order != "fail"
    if order == "post":
        await agentlog.http_client().post("URL/orders", json={})
    if order == "program":
        __import__("os").system("true")
    await run.sleep''',
}  # fmt: skip
EXPECTED = {
    "same": "same",
    "answer": "answer_changed",
    "write": "actions_changed",
    "post": "actions_changed",
    "read": "inconclusive",
    "program": "inconclusive",
    "fail": "failed",
}


async def test_its_steps_are_tools_and_only_a_new_request_reaches_its_model(spawn, model, tmp_path):
    module, config = tmp_path / "evaluated_desk.py", tmp_path / "desk.yaml"
    module.write_text(CODE.replace("URL", model.url))
    definitions = offering({"name": "bot", "kind": "python", "function": "evaluated_desk:handle"})
    config.write_text(yaml.safe_dump(definitions))
    server = await spawn(definitions, env={"PYTHONPATH": f"{environment()['PYTHONPATH']}:{tmp_path}"})
    partner = await server.partner()
    orders = {(await partner.call("bot", order))["runId"]: order for order in EXPECTED}
    calls, changed = (tmp_path / "calls").read_text(), CODE
    model.requests.clear()
    for old, new in CHANGES.items():
        changed = changed.replace(old, new)
    module.write_text(changed.replace("URL", model.url))

    status, out, err = await server.command("eval", "--config", config, "--json")
    assert status == 1, err
    assert {orders[case["run_id"]]: case["verdict"] for case in orjson.loads(out)["cases"]} == EXPECTED
    assert (len(model.requests), (tmp_path / "calls").read_text()) == (1, calls)


WITH_IDS = """
import agentlog

@agentlog.step
async def refund(reference: str) -> None: ...

async def handle(run):
    await refund(f"{run.id} {run.conversation_id} {run.request_id}")
    return "first"
"""


async def test_a_call_that_holds_the_runs_ids_matches_also_once_its_case_is_accepted(spawn, tmp_path):
    module, config, suite = tmp_path / "with_ids.py", tmp_path / "desk.yaml", tmp_path / "suite"
    module.write_text(WITH_IDS)
    config.write_text(yaml.safe_dump(offering({"name": "bot", "kind": "python", "function": "with_ids:handle"})))
    server = await spawn(None, "--config", config)
    await (await server.partner()).call("bot")
    await server.command("eval", "--save-suite", suite)
    module.write_text(WITH_IDS.replace("first", "the second"))

    for flags, verdict in ((["--accept"], "answer_changed"), ([], "same")):
        _, out, err = await server.command("eval", "--config", config, suite, "--json", *flags)
        assert [case["verdict"] for case in orjson.loads(out)["cases"]] == [verdict], err
