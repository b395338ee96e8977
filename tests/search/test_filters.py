"""The same filters through the command, the API and the console."""

import asyncio
from urllib.parse import urlencode

import orjson

from agentlog.client import Client
from tests.support.admin import TOKENS
from tests.support.servers import offering
from tests.team.support import Api, refusing


async def test_the_command_and_the_api_find_the_same_runs(serve, model):
    backup = {"name": "backup", "kind": "fallback", "backends": [{"kind": "echo"}]}
    pair = {"name": "pair", "agents": ["echo", "backup"], "strategy": "sequential"}
    server = await serve(offering({"name": "echo", "kind": "echo"}, model.agent(), backup, teams=[pair]), tokens=TOKENS)
    api, ids = Api(server, "admin-token"), []
    for app, agent, text in [
        ("acme", "echo", "Where is my 订单?"),
        ("acme", "pair", "hi"),
        ("rival", "echo", "my cat"),
    ]:
        async with Client(server.url, f"{app}-server", f"{app}-server-secret") as client:
            ids.append((await client.call(agent, text, subject="zoe", labels={"via": agent})).run_id)
    model.script = [refusing]
    ids.append((await (await server.partner()).call("bot"))["runId"])
    cases = [
        ({"q": "MY"}, [2, 0]),
        ({"subject": "zoe"}, [2, 1, 0]),
        ({"subject": "zoe", "company": "acme", "q": "订单"}, [0]),
        ({"subject": "zoe", "app": "rival-server"}, [2]),
        ({"subject": "Zoe"}, []),
        ({"label": "via=pair"}, [1]),
        ({"agent": "echo"}, [2, 1, 0]),
        ({"agent": "backup"}, [1]),
        ({"code": "execution_failed"}, [3]),
        ({"q": "my", "since": "2000-01-01", "until": "9000-01-01"}, [2, 0]),
        ({"q": "my", "since": "2000-01-01"}, [2, 0]),
        ({"q": "my", "since": "9000-01-01"}, []),
        ({"q": "my", "until": "2000-01-01"}, []),
    ]
    for query, expected in cases:
        assert [run["run_id"] for run in (await api.get(f"/runs?{urlencode(query)}"))["runs"]] == [
            ids[n] for n in expected
        ]
    (run,) = (await api.get("/runs?q=订单"))["runs"]
    assert run["match"] == {"where": "message", "before": "Where is my ", "text": "订单", "after": "?"}
    for bad in ("q=", "label==x", "subject=a&subject=b", "code=x"):
        answer = await api.send("GET", f"/runs?{bad}")
        assert (answer.status, answer.body["error"].partition(":")[0]) == (400, bad.partition("=")[0])

    paged, table, empty, unknown = await asyncio.gather(
        server.command("runs", "--subject", "zoe", "--label", "via", "-n", "1", "--cursor", ids[2][:12], "--json"),
        server.command("runs", "--text", "is my"),
        server.command("runs", "--text", ""),
        server.command("runs", "--company", "acne"),
    )
    page = orjson.loads(paged[1])
    assert ([run["run_id"] for run in page["runs"]], page["next"]) == ([ids[1]], ids[1])
    assert "Where is my 订单?" in table[1]
    assert (empty[0], unknown[0]) == (2, 2) and "--text" in empty[2] and "acne" in unknown[2]
