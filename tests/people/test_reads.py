"""Whoever is shown a run that they did not start is on the record first. The routes come from the server's table."""

import asyncio

from agentlog.errors import Unavailable
from tests.faults.test_routes import PARAMETER, credentials
from tests.hubs.support import DROP, calls
from tests.people.support import bearer, guarded_desk, status_of, waiting
from tests.support.admin import TOKENS, Admin

# These go last, in this order, since they change what the other requests find.
LAST = ("forks", "cancel", "erasures", "sign-out")
# Some routes show runs only when they are asked in a certain way.
QUERIES = ({}, {"q": "hush"}, {"subject": "customer"}, {"company": "acme"}, {"seq": "2"}, {"run": None})
BODIES = (
    {"type": "history"},
    {"decision": "approve"},
    {"happened": True},
    {"at": "answer/turn/1"},
    {"company": "acme"},
    {"run": None},
)


async def reads_by(server, name, **filters):
    query = "".join(f"&{key}={value}" for key, value in filters.items())
    return (await Admin(server).get(f"audit?source=reads&limit=500&actor=person:{name}{query}"))["events"]


async def marked_runs(server, hub, model):
    """Runs of every sort, by the word that all of each one's content has in it. Also all ids that lead to them."""
    runs, partner = {}, await server.partner()
    for word in ("hush-a", "hush-b"):  # two turns of a session
        event = {"type": "run", "prompt": word, "session_id": "s"}
        async with server.http.post(f"{server.url}/run", json=event, headers=bearer("uma")) as response:
            runs[word] = (await response.json())["meta"]["run_id"]
    hub.script.append(DROP)
    model.script += [calls(("refund", {"order": word, "amount": n})) for word, n in (("hush-c", 1), ("hush-d", 500))]
    runs["hush-c"] = (await partner.call("bot", "hush-c"))["runId"]
    async with partner.start("bot", "hush-d"):
        (approval,) = await waiting(server)
    runs["hush-d"] = approval["run_id"]
    (doubt,) = (await Admin(server).get("unknown-outcomes"))["unknown_outcomes"]
    return runs, [runs["hush-b"], runs["hush-c"], approval["id"], doubt["id"]]


def requests_for(route, ids, form):
    """Every way of asking this route that might show a run."""
    for key in ids if "{id" in route.path else ids[:1]:
        path = PARAMETER.sub(key, route.path)
        for given in QUERIES if route.method == "GET" else BODIES[:1] if route.auth == "console" else BODIES:
            given = {name: value or key for name, value in given.items()}
            if route.method == "GET":
                yield path, {"params": given}
            else:
                yield path, {"data": form} if route.auth == "console" else {"json": given}


async def test_every_route_that_shows_a_run_has_recorded_the_read(hub, model, serve, tmp_path, monkeypatch):
    monkeypatch.setattr("agentlog.limits.READ_REPEAT_SECONDS", 0)
    server = await serve(guarded_desk(model, hub), tokens=TOKENS, history=tmp_path / "history.jsonl")
    runs, ids = await marked_runs(server, hub, model)
    headers, form = await credentials(server, "ada-own-token")
    store, showing = server.runtime.store, set()
    routes = [route for route in server.server.routes if route.auth in ("team", "admin", "console")]
    for route in sorted(routes, key=lambda route: [route.path.endswith(end) for end in reversed(LAST)]):
        for path, given in requests_for(route, ids, form):
            before = (await store.last("reads")).seq
            asked = server.http.request(
                route.method, server.url + path, headers=headers, allow_redirects=False, **given
            )
            async with asked as response:
                text = b""
                async for chunk in response.content.iter_any():  # a record that comes after its chunk is too late
                    text += chunk
                    noted = {run for event in await store.read("reads", before) for run in event.envelope["run_ids"]}
                    for word in (word for word in runs if word.encode() in text):
                        assert runs[word] in noted, (route.method, path, given, word)
                        showing.add(route.path)
    expected = {"/run", "/runs", "/history", "/runs/{id}/events", "/admin/v1/approvals", "/console/runs/{id}/step"}
    assert showing >= expected | {"/admin/v1/export"}
    assert runs["hush-c"] in {
        run for read in await reads_by(server, "ada") if read["action"] == "fork" for run in read["run_ids"]
    }


async def test_repeats_are_coalesced_and_ones_own_runs_are_left_out(hub, model, serve):
    server = await serve(guarded_desk(model, hub), tokens=TOKENS)
    runs, _ = await marked_runs(server, hub, model)
    path = f"/runs/{runs['hush-b']}/result"
    statuses = await asyncio.gather(*(status_of(server, path, bearer(name)) for name in ("omar", "uma") * 5))
    assert set(statuses) == {200}
    assert await status_of(server, f"/admin/v1/runs/{runs['hush-b']}/export", bearer("omar")) == 200
    assert [(read["action"], set(read["run_ids"])) for read in await reads_by(server, "omar")] == [
        ("export", {runs["hush-a"], runs["hush-b"]}),
        ("show", {runs["hush-b"]}),
    ]
    assert [read["action"] for read in await reads_by(server, "omar", run=runs["hush-a"])] == ["export"]
    assert await reads_by(server, "uma") == []


async def test_a_read_that_cannot_be_recorded_shows_nothing(hub, model, serve, monkeypatch):
    server = await serve(guarded_desk(model, hub), tokens=TOKENS)
    run_id = (await (await server.partner()).call("bot"))["runId"]

    async def disk_full(batch):
        raise Unavailable

    with monkeypatch.context() as broken:
        broken.setattr(server.runtime.store, "insert", disk_full)
        assert await status_of(server, f"/runs/{run_id}", bearer("omar")) == 503
    assert await status_of(server, f"/runs/{run_id}", bearer("omar")) == 200
    assert len(await reads_by(server, "omar")) == 1


async def test_continuing_a_session_reads_what_others_added_to_it(hub, model, serve):
    server, turns = await serve(guarded_desk(model, hub), tokens=TOKENS), []
    for name in ("uma", "uma", "omar", "omar", "uma"):
        event = {"type": "run", "prompt": "hi", "session_id": "s"}
        async with server.http.post(f"{server.url}/run", json=event, headers=bearer(name)) as response:
            turns.append((await response.json())["meta"]["run_id"])
    for name, others in (("omar", turns[:2]), ("uma", turns[2:4])):
        reads = await reads_by(server, name)
        assert [(read["action"], set(read["run_ids"])) for read in reads] == [("continue", set(others))]
