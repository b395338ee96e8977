"""Agents of the kinds `http`, `cli` and `fallback`."""

import asyncio
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.servers import free_port
from tests.support.waiting import until
from tests.team.support import Api, refusing, saying, team


def program(code, *args, **fields):
    return {
        "name": "p",
        "kind": "cli",
        "command": sys.executable,
        "args": ["-Sc", f"import os, sys\n{code}", *args],
        **fields,
    }


@pytest.fixture
async def remote(aiohttp_server):
    """`remote(path)` is an agent whose server does what the path says."""
    received = []

    async def answer(request):
        received.append(await request.json())
        match request.match_info["how"]:
            case "gbk":
                return web.Response(text="你好", charset="gbk")
            case "odd":
                return web.Response(body=b"a\xff", headers={"Content-Type": "text/plain; charset=martian"})
            case "huge":
                return web.Response(body=b"x" * (4 * 2**20 + 1))
            case "drop":
                request.transport.close()
            case "hang":
                await asyncio.Event().wait()
            case status if status.isdigit():
                return web.Response(status=int(status), text="no", headers={"Location": "/ok"})
        return web.Response(text=f"got {received[-1]['message']}")

    application = web.Application()
    application.router.add_post("/{how}", answer)
    server = await aiohttp_server(application)

    def agent(how, **fields):
        return {"name": "h", "kind": "http", "url": str(server.make_url(f"/{how}")), **fields}

    agent.received = received
    return agent


@pytest.mark.parametrize(("how", "reply"), [("ok", "got 嗨"), ("gbk", "你好"), ("odd", "a\ufffd")])
async def test_an_http_agents_reply_is_its_response(start, remote, how, reply):
    assert (await (await start(remote(how))).run("嗨"))["final"] == reply
    assert remote.received == [{"message": "嗨"}]


@pytest.mark.parametrize(("how", "words"), [("500", "HTTP 500: no"), ("307", "HTTP 307"), ("huge", "longer than")])
async def test_an_http_agents_refusal_is_a_failed_call(start, remote, how, words):
    result = await (await start(remote(how), saying("b", "B"))).run(strategy="broadcast")
    assert words in result["rounds"][0]["responses"]["h"]["error"]
    assert (result["final"], len(remote.received)) == ("B", 1)


@pytest.mark.parametrize("how", ["drop", "hang", "504"])
@pytest.mark.parametrize("safe", [False, True])
async def test_no_fallback_hides_a_call_that_may_have_taken_effect(start, remote, how, safe):
    backends = [remote(how, retry_safe=safe, timeout=1 if how == "hang" else 30), saying("spare", "spare")]
    answer = await (await start({"name": "f", "kind": "fallback", "backends": backends})).attempt()
    assert answer.body.get("final", answer.body.get("code")) == ("spare" if safe else "OUTCOME_UNKNOWN")
    assert (answer.status, len(remote.received)) == (200 if safe else 500, 1)


@pytest.mark.parametrize("safe", [False, True])
async def test_after_a_crash_only_a_retry_safe_agent_is_called_again(start, remote, safe):
    api = await start(remote("hang", retry_safe=safe))
    run_id = await api.start()
    await until(lambda: remote.received)
    await api.server.restart()
    if safe:
        await until(lambda: len(remote.received) == 2)
    else:
        assert ((await api.result(run_id)).body["code"], len(remote.received)) == ("OUTCOME_UNKNOWN", 1)


async def test_a_fallback_takes_the_first_that_succeeds_and_is_charged_for_it(start, model):
    down = {"kind": "http", "url": f"http://127.0.0.1:{free_port()}/"}
    backends = [down, model.agent("first"), model.agent("second"), model.agent("unused")]
    api, model.script = await start({"name": "f", "kind": "fallback", "backends": backends}), [refusing]
    result = await api.run()
    assert (result["final"], [request["model"] for request in model.requests]) == ("re: hi", ["first", "second"])
    assert result["meta"]["usage"]["agents"]["f"]["total_tokens"] == 15
    health = (await api.get("/status"))["agents"][0]["health"]
    assert (health["calls"], health["ok"]) == (3, 1)


async def test_a_program_gets_the_message_as_one_argument_and_never_as_an_option(start, tmp_path):
    code = "import argparse; p = argparse.ArgumentParser(); p.add_argument('text'); print(p.parse_args().text)"
    api = await start(program(code), program(code, "--", name="marked"))
    for text in (f"$(touch {tmp_path}/x); `id` 'a\" *\n你好", "--help", "-"):
        responses = (await api.run(text, strategy="broadcast"))["rounds"][0]["responses"]
        assert responses == {"p": f" {text}" if text[0] == "-" else text, "marked": text}
    assert not (tmp_path / "x").exists()


async def test_a_program_has_its_folder_and_encoding_and_none_of_the_servers_secrets(start, tmp_path, monkeypatch):
    for name in ("DS_AGENT_TOKEN", "AGENTLOG_APP_SECRET", "HUB_TOKEN", "ADA_TOKEN", "SIGNING", "ITS_OWN"):
        monkeypatch.setenv(name, "marked")
    code = "seen = [k for k, v in os.environ.items() if v == 'marked']\n"
    code += "os.write(1, f'你好 {os.getcwd()} {seen} {sys.stdin.read()!r}\\r\\n'.encode('gbk'))"
    hub = {"id": "h", "url": "http://127.0.0.1:1/", "auth": "bearer", "token_env": "HUB_TOKEN", "enabled": False}
    ada = {"name": "ada", "role": "admin", "token_env": "ADA_TOKEN"}
    sections = {"hubs": [hub], "people": [ada], "server": {"notice_secret_env": "SIGNING"}}
    api = await start(program(code, cwd=str(tmp_path), encoding="gbk"), **sections)
    assert (await Api(api.server, "marked").run())["final"] == f"你好 {tmp_path} ['ITS_OWN'] ''"


@pytest.mark.parametrize(
    ("agent", "prompt", "code", "words"),
    [
        (program("sys.exit('broken')"), "hi", "EXECUTION_FAILED", "exited with status 1: broken"),
        (program("", command="/no/such/program"), "hi", "EXECUTION_FAILED", "cannot start the program"),
        (program("", cwd="/no/such/folder"), "hi", "EXECUTION_FAILED", "cannot start the program"),
        (program(""), "a\0b", "EXECUTION_FAILED", "NUL"),
        (program("while True: print('x' * 9999)"), "hi", "OUTCOME_UNKNOWN", "printed more than"),
        (program("os.kill(os.getpid(), 9)"), "hi", "OUTCOME_UNKNOWN", "killed by signal 9"),
    ],
)
async def test_a_programs_failure_is_explained(start, agent, prompt, code, words):
    answer = await (await start(agent)).attempt(prompt)
    assert (answer.status, answer.body["code"], words in answer.body["detail"]) == (500, code, True), answer.body


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_stopping_a_program_stops_its_children_too(spawn, tmp_path):
    code = "import time; os.fork(); print(os.getpid(), file=open('pids', 'a'), flush=True); time.sleep(100)"
    api, pids = Api(await spawn(team(program(code, cwd=str(tmp_path), retry_safe=True)))), tmp_path / "pids"
    run_id = await api.start()
    await until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    assert all(map(is_running, pids.read_text().split()))
    await api.send("POST", f"/runs/{run_id}/cancel")
    assert (await api.result(run_id)).body["code"] == "EXECUTION_CANCELLED"
    await until(lambda: not any(map(is_running, pids.read_text().split())), 5)
    too_long = await api.attempt("x" * 500_000)
    assert "cannot start the program" in too_long.body["detail"]


async def test_a_template_cannot_multiply_a_message_past_the_limit_on_replies(start):
    api = await start(saying("many", "{msg}" * 5000), saying("one", "x"))
    responses = (await api.run("x" * 1000, strategy="broadcast"))["rounds"][0]["responses"]
    assert responses == {"many": {"error": "the agent's reply is longer than 4194304 bytes"}, "one": "x"}
