"""The table of limits, and refusals that must not cost what they refuse."""

import gzip
import io
import re
import sys
from contextlib import suppress

import orjson
import pytest
from aiohttp import web

from agentlog import limits
from agentlog.protocol import LABELS, SUBJECT
from tests.support.admin import Admin
from tests.support.forks import cap
from tests.support.partner import PATH, result_of, tool
from tests.support.servers import ROOT, launch, offering


def test_the_table_has_every_limit_with_its_value():
    rows = re.findall(r"\| `([A-Z_]+)` \| ([\d,.]+) ?(KiB|MiB)? \|", (ROOT / "docs/limits.md").read_text())
    units = {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}
    numbers = {n: v for n, v in vars(limits).items() if isinstance(v, int | float) and n not in ("KIB", "MIB")}
    assert {name: float(number.replace(",", "")) * units[unit] for name, number, unit in rows} == numbers


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
ACCENTS = "\u0315\u0300" * 200_000  # normalising these would take minutes


@on_linux
async def test_oversized_input_is_refused_under_a_cap_on_memory_and_time(spawn, model):
    server = await spawn(offering(model.agent(), {"name": "echo", "kind": "echo"}), "--token", "a-token")
    partner = await server.partner(protocol="2025-03-26")
    await partner.call("bot")
    cap(server.process.pid)

    def run(**fields):
        return orjson.dumps({"type": "run", "prompt": "hi", **fields})

    zipped, bomb = {"Content-Encoding": "gzip"}, gzip.compress(b" " * limits.MIB) * 900
    cases = [
        *((path, b" " * 2 * limits.MIB, {}, 413) for path in (PATH, "/run", "/admin/v1/agents")),
        *((path, bomb, zipped, 415) for path in (PATH, "/run")),
        *((path, b"[" * 500_000 + b"]" * 500_000, {}, 400) for path in (PATH, "/run", "/admin/v1/agents")),
        (PATH, orjson.dumps([partner.message("ping")] * 10_000), {}, 400),
        ("/run", run(rounds=10**9), {}, 400),
        ("/run", run(agents=["echo"] * 100_000), {}, 400),
        ("/run", run(order=["echo"] * 100_000), {}, 400),
        ("/run", run(**{f"k{n}": 0 for n in range(50_000)}), {}, 400),
        (
            "/register",
            orjson.dumps({"type": "register", "agents": [{"name": f"a{n}"} for n in range(40_000)]}),
            {},
            400,
        ),
        ("/admin/v1/agents", orjson.dumps({"name": "a", **{f"k{n}": 0 for n in range(50_000)}}), {}, 400),
        (
            "/admin/v1/agents",
            b'{"name":"a","kind":"openai","extra_body":{"a":%b}}' % (b"[" * 900 + b"]" * 900),
            {},
            400,
        ),
    ]
    for path, body, headers, status in cases:
        credentials = partner.headers if path == PATH else {"Authorization": "Bearer a-token"}
        headers = credentials | {"Content-Type": "application/json"} | headers
        async with server.http.post(server.url + path, data=io.BytesIO(body), headers=headers) as response:
            assert response.status == status, (path, body[:60])
    model.script = [["x" * limits.MIB] * 400]
    assert (await partner.call("bot"))["errorCode"] == "EXECUTION_FAILED"
    assert (await partner.call("echo"))["status"] == "COMPLETED"


def nested(depth):
    return {"not": nested(depth - 1)} if depth else {}


@on_linux
async def test_so_is_what_goes_past_a_limit_of_chats_labels_filters_people_or_definitions(spawn):
    server = await spawn(offering(), "--token", "admin-token")
    partner, admin = await server.partner(), Admin(server)
    run_id = (await partner.call("echo"))["runId"]
    cap(server.process.pid)
    long, many = "x" * 900_000, {f"k{n}": "v" for n in range(50_000)}
    odd_subjects, odd_labels = [long, ACCENTS], [many, {long: "v"}, {"k": long}, {ACCENTS: "v"}, {"k": ACCENTS}]

    for meta in [*({SUBJECT: each} for each in odd_subjects), *({LABELS: each} for each in odd_labels)]:
        call = {"name": tool("echo"), "arguments": {"requestId": "r", "message": "hi"}, "_meta": meta}
        body, as_json = orjson.dumps(partner.message("tools/call", call)), {"Content-Type": "application/json"}
        async with partner.request("POST", as_json, data=io.BytesIO(body)) as response:
            assert (await result_of(response))["structuredContent"]["errorCode"] == "INVALID_METADATA"

    hi, model = {"role": "user", "content": "hi"}, {"name": "a", "kind": "openai", "base_url": f"{server.url}/v1"}
    chats = [
        {"messages": [hi] * 25_000},
        {"messages": [hi | {"content": long}]},
        *({"user": each} for each in odd_subjects),
        *({"metadata": each} for each in odd_labels),
    ]
    schemas = [{"enum": list(many)}, nested(limits.OUTPUT_SCHEMA_DEPTH), nested(240)]
    cases = [
        *(("/v1/chat/completions", {"model": "echo", "messages": [hi]} | chat, 400) for chat in chats),
        *(("/admin/v1/erasures/preview", {name: long}, 400) for name in ("q", "subject", "app", "tool", "reason")),
        ("/admin/v1/erasures/preview", {"q": ACCENTS}, 400),
        ("/admin/v1/erasures/preview", {"label": list(many)}, 400),
        *(("/admin/v1/holds", {"run": run_id} | {name: long}, 400) for name in ("run", "reason")),
        ("/admin/v1/holds", {"subject": ACCENTS}, 400),
        (f"/admin/v1/approvals/{run_id}.1", {"decision": "reject", "reason": long}, 400),
        ("/admin/v1/people", {"name": long, "role": "user"}, 400),
        ("/admin/v1/apps/acme-server/reset-secret", {"overlap_seconds": limits.SECRET_OVERLAP_SECONDS + 1}, 400),
        ("/admin/v1/agents", model | {"headers": many}, 400),
        *(("/admin/v1/agents", model | {"output_schema": schema}, 400) for schema in schemas),
        # The same requests within the limits, and a text that the search index must take.
        ("/v1/chat/completions", {"model": "echo", "messages": [hi] * limits.CHAT_MESSAGES}, 200),
        ("/admin/v1/erasures/preview", {"q": "x" * limits.PHRASE_CHARS}, 200),
        ("/admin/v1/holds", {"run": run_id, "reason": "x" * limits.AUDIT_REASON_CHARS}, 200),
        ("/run", {"type": "run", "prompt": f"needle {ACCENTS}", "strategy": "broadcast"}, 200),
        ("/admin/v1/agents", model | {"output_schema": nested(limits.OUTPUT_SCHEMA_DEPTH - 1)}, 201),
    ]
    for path, body, status in cases:
        token = "acme-server:acme-server-secret" if path.startswith("/v1") else "admin-token"
        headers, data = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}, orjson.dumps(body)
        async with server.http.post(server.url + path, data=io.BytesIO(data), headers=headers) as response:
            assert response.status == status, (path, data[:80], (await response.text())[:200])
    async with server.http.get(f"{server.url}/livez", headers={"traceparent": "0" * 9000}) as response:
        assert response.status == 400
    assert (await admin.post("erasures/preview", {"q": "needle"}))["runs"] == 1


GREEDY = """
import agentlog

async def handle(run):
    if run.message == "sleep":
        await run.sleep(367 * 86400)
    if run.message == "raise":
        raise ValueError("x" * 10**6)
    async with agentlog.http_client() as client:
        await client.get(run.message)
"""


@on_linux
async def test_a_python_agent_that_goes_past_a_limit_fails_alone(spawn, tmp_path, aiohttp_raw_server):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(b"x" * limits.MIB)
        return response

    (tmp_path / "greedy.py").write_text(GREEDY)
    server = await spawn(offering({"name": "bot", "kind": "python", "function": "greedy:handle"}))
    partner, url = await server.partner(), str((await aiohttp_raw_server(endless)).make_url("/"))
    cap(server.process.pid)
    for message, cause in [("sleep", "366 days"), ("raise", "ValueError"), (url, str(limits.HTTP_STEP_BYTES))]:
        record = await server.record((await partner.call("bot", message))["runId"])
        assert record.code == "EXECUTION_FAILED" and cause in record.ended.payload["detail"]
        assert len(record.ended.payload["detail"]) < 2 * limits.TRACEBACK_CHARS


@on_linux
@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("verify {huge}", 1, "not an agentlog export"),
        ("verify {small} --receipt {huge}", 2, "is larger than 64 MiB"),
        ("eval {small} --config {config}", 2, "expect.yaml: is larger than 4 MiB"),
        ("eval {small} --config {config} --jobs 257", 2, "--jobs"),
        ("restore {folder} --erasures-from {huge}", 2, "is larger than 2048 MiB"),
    ],
)
async def test_a_command_refuses_a_huge_file_without_reading_it_all(tmp_path, line, status, cause):
    files = {"huge": tmp_path / "expect.yaml", "small": tmp_path / "one.jsonl", "config": tmp_path / "config.yaml"}
    with files["huge"].open("wb") as huge:
        huge.truncate(4096 * limits.MIB)  # a hole, which takes no room
    files["small"].touch()
    files["config"].write_text("agents: [{name: a}]")
    process = await launch(*line.format(folder=tmp_path, **files).split(), "--data-dir", tmp_path / "data", capped=True)
    said = b"".join(await process.communicate()).decode()
    assert process.returncode == status and cause in said, said
