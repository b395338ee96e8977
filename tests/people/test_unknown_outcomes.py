"""A write whose outcome is unknown is listed until a named person says whether it happened."""

import asyncio

from tests.audit.support import cli, export
from tests.hubs.support import DROP
from tests.people.support import as_person, bearer, guarded_desk, refunds, status_of
from tests.support.admin import TOKENS, Admin


async def test_each_unknown_write_is_reviewed_once_and_the_trace_and_the_export_show_it(hub, model, serve, tmp_path):
    server = await serve(guarded_desk(model, hub), tokens=TOKENS)
    both_arrived = asyncio.Event()

    async def lose_the_answer(params):
        if len(hub.calls) == 2:
            both_arrived.set()
        await both_arrived.wait()
        return DROP

    hub.script += [lose_the_answer] * 2
    model.script.append(refunds(10, 20))
    partner, olga = await server.partner(), as_person(server, "olga")
    result = await partner.call("bot", request_id="r1")
    first, second = (await olga.get("unknown-outcomes"))["unknown_outcomes"]
    assert (first["run_id"], first["tool"], first["happened"]) == (result["runId"], "refund", None)
    assert {first["arguments"]["amount"], second["arguments"]["amount"]} == {10, 20}

    path, found = f"unknown-outcomes/{first['id']}", {"happened": True, "reason": "it is in the till"}
    assert (await Admin(server).send("POST", path, found))[0] == 403
    assert (await olga.send("POST", path, {"happened": "yes"}))[0] == 400
    assert sorted(status for status, _ in await asyncio.gather(*(olga.send("POST", path, found) for _ in "ab"))) == [
        200,
        409,
    ]
    assert [each["id"] for each in (await olga.get("unknown-outcomes"))["unknown_outcomes"]] == [second["id"]]
    await olga.post(f"unknown-outcomes/{second['id']}", {"happened": False})
    assert await olga.get("unknown-outcomes") == {"unknown_outcomes": [], "next": None}

    assert await partner.call("bot", request_id="r1") == result
    end = (await server.record(result["runId"])).ended.seq
    assert await status_of(server, f"/runs/{result['runId']}/events?after={end}", bearer("olga")) == 204
    file = await export(server, result["runId"], tmp_path)
    assert "took effect, says person:olga: it is in the till" in (await cli(None, "trace", file)).out
    assert "did not take effect, says person:olga" in (await cli(None, "verify", file)).out
    assert (await cli(None, "replay", file)).status == 0
    await Admin(server).post("erasures", {"run": result["runId"]})
    assert "till" not in (trace := (await cli(server, "trace", result["runId"])).out)
    assert "took effect, says person:olga" in trace
