"""Subjects and labels, as callers give them."""

import pytest

from agentlog.client import CallFailed, Client
from tests.support.servers import offering
from tests.team.support import Api, team


def client_of(server, app="acme-server", path=""):
    return Client(server.url + path, app, f"{app}-secret")


async def about(server, run_id):
    accepted = (await server.events(run_id))[0]
    return accepted.envelope.get("subject"), accepted.payload.get("subject"), accepted.payload.get("labels")


async def code_of(call):
    with pytest.raises(CallFailed) as failure:
        await call
    return failure.value.code


@pytest.mark.parametrize("path", ["", "/openapi/v2/agents/mcp"])
async def test_later_turns_inherit_and_cannot_change_the_subject(serve, path):
    server = await serve(offering())
    async with client_of(server, path=path) as client, client_of(server, "rival-server") as rival:
        first = await client.call("echo", "hi", subject=" Zoe\u0308 ", labels={"a": "1", "b": "1"})
        again = {"conversation_id": first.conversation_id}
        second = await client.call("echo", "more", labels={"b": "2"}, **again)
        digest, *_ = await about(server, first.run_id)
        assert await about(server, second.run_id) == (digest, "Zoë", {"a": "1", "b": "2"})
        assert (await client.call("echo", "same", subject="Zoë", **again)).answer == "echo echo: same"
        assert await code_of(client.call("echo", "x", subject="Max", **again)) == "SUBJECT_CONFLICT"
        too_many = {f"n{n}": "x" for n in range(15)}
        assert await code_of(client.call("echo", "x", labels=too_many, **again)) == "INVALID_METADATA"
        nameless = await client.call("echo", "hi")
        late = client.call("echo", "x", subject="Max", conversation_id=nameless.conversation_id)
        assert await code_of(late) == "SUBJECT_CONFLICT"
        assert (await about(server, (await rival.call("echo", "hi", subject="Zoë")).run_id))[0] not in (None, digest)


async def test_a_retry_must_repeat_them_and_bad_ones_start_no_run(serve):
    server = await serve(offering())
    async with client_of(server) as client:
        first = await client.call("echo", "hi", request_id="r", subject="s", labels={"a": "1", "b": "2"})
        retry = await client.call("echo", "hi", request_id="r", subject="s", labels={"b": "2", "a": "1"})
        assert retry.run_id == first.run_id
        assert await code_of(client.call("echo", "hi", request_id="r", subject="t")) == "IDEMPOTENCY_CONFLICT"
        for bad in ("", " ", "x" * 257, "a\0b", 7, ["s"]):
            assert await code_of(client.call("echo", "hi", subject=bad)) == "INVALID_METADATA"
            assert await code_of(client.call("echo", "hi", labels={"a": bad})) == "INVALID_METADATA"
        assert await code_of(client.call("echo", "hi", labels={"a=b": "c"})) == "INVALID_METADATA"
    assert len(await server.runs()) == 1


async def test_the_team_api_takes_them_and_forks_inherit_them(serve):
    server = await serve(team({"name": "echo", "kind": "echo"}))
    api, run = Api(server), {"type": "run", "prompt": "hi", "session_id": "s"}
    first = (await api.send("POST", "/run", run | {"subject": "Zoë", "labels": {"a": "1"}})).body["meta"]["run_id"]
    assert (await api.send("POST", "/run", run | {"subject": "Max"})).status == 409
    refused = await api.send("POST", "/run", run | {"labels": ["a"]})
    assert (refused.status, refused.body["error"][:15]) == (400, "labels: must be")
    shown = (await api.send("GET", f"/runs/{first}")).body
    assert (shown["subject"], shown["labels"]) == ("Zoë", {"a": "1"})
    await server.stop()
    step = next(iter((await server.record(first)).steps))
    status, _, err = await server.command("fork", first, "--at", step, "--prompt", "other", "--json")
    assert status == 0, err
    (fork,) = [run.id for run in await server.runs() if run.id != first]
    assert await about(server, fork) == await about(server, first)
