"""The table of limits, and refusals that must not cost what they refuse."""

import gzip
import io
import re
import resource
import sys

import orjson
import pytest

from agentlog import limits
from tests.support.partner import PATH
from tests.support.servers import ROOT, offering


def test_the_table_has_every_limit_with_its_value():
    rows = re.findall(r"\| `([A-Z_]+)` \| ([\d,.]+) ?(KiB|MiB)? \|", (ROOT / "docs/limits.md").read_text())
    units = {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}
    numbers = {n: v for n, v in vars(limits).items() if isinstance(v, int | float) and n not in ("KIB", "MIB")}
    assert {name: float(number.replace(",", "")) * units[unit] for name, number, unit in rows} == numbers


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
async def test_oversized_input_is_refused_under_a_cap_on_memory_and_time(spawn, model):
    server = await spawn(offering(model.agent(), {"name": "echo", "kind": "echo"}), "--token", "a-token")
    partner, pid = await server.partner(protocol="2025-03-26"), server.process.pid
    await partner.call("bot")
    with open(f"/proc/{pid}/status") as status:
        data_bytes = int(re.search(r"VmData:\s+(\d+)", status.read())[1]) * 1024
    resource.prlimit(pid, resource.RLIMIT_DATA, (data_bytes + 150 * limits.MIB,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (20, 20))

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
