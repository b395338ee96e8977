"""Two servers on one database are one team API."""

import asyncio
import json

from agentlog.log.location import Location
from tests.support.waiting import until
from tests.team.support import Api, saying, team


async def test_sessions_keys_cancellation_and_the_history_are_shared(serve, model, tmp_path, database_url):
    file = tmp_path / "runs.jsonl"
    a, b = [
        Api(await serve(team(model.agent()), location=Location(tmp_path / name, database_url), history=file))
        for name in "ab"
    ]
    await asyncio.gather(*(api.run(str(n), session_id="s") for n, api in enumerate([a, b] * 3)))
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 5, 7, 9, 11]

    await a.register(saying("own", "mine"), session_id="s")
    assert (await b.run(agents=["own"], session_id="s"))["final"] == "mine"

    first, second = await asyncio.gather(*(api.attempt("once", {"Idempotency-Key": "k"}) for api in (a, b)))
    assert (first.body, len(model.requests)) == (second.body, 7)

    model.hold()
    run_id = await a.start()
    await until(lambda: model.open)
    await b.send("POST", f"/runs/{run_id}/cancel")
    assert (await b.result(run_id)).body["code"] == "EXECUTION_CANCELLED"

    records = (await a.get("/history"))["records"]
    assert [record["index"] for record in records] == list(range(8, 0, -1))
    assert (await b.get("/history"))["records"] == records == [*map(json.loads, file.read_text().splitlines())][::-1]
