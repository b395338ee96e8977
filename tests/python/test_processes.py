"""A run that is recorded in one process and replayed in another, as a developer would."""

import os
import pty
import select
import subprocess
import sys
import time

import pytest

from tests.audit.support import WITH_TOKENS, export
from tests.support.servers import agentlog, environment


async def exported(serve, agent, tmp_path, message="Hello"):
    server = await serve(agent.config, **WITH_TOKENS)
    result = await (await server.partner()).call("bot", message)
    assert result["status"] == "COMPLETED"
    return await export(server, result["runId"], tmp_path)


async def test_sets_among_a_steps_arguments_match_whatever_the_hashes(serve, code, tmp_path):
    agent = code("""
        from dataclasses import dataclass
        from pydantic import BaseModel, Field, RootModel

        class Basket(BaseModel):
            fruit_names: set[str] = Field(serialization_alias="fruitNames")

        @dataclass
        class Shelf:
            baskets: list[Basket]

        @step
        async def store(*things, **more):
            pass

        async def handle(run):
            fruit = {"apple", "pear", "quince", "medlar", "plum", "fig"}
            pairs = {frozenset((a, a.upper())) for a in fruit}
            await store(fruit, {1: (pairs,)}, RootModel[set[str]](fruit), shelf=Shelf([Basket(fruit_names=fruit)]))
            return "stored"
    """)
    file = await exported(serve, agent, tmp_path)
    status, out, err = await agentlog("replay", file, "--config", agent.file, env={"PYTHONHASHSEED": "1"})
    assert status == 0, out + err


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 30)[0], seen
        try:
            seen += os.read(terminal, 4096)
        except OSError:
            pytest.fail(seen.decode())
    return seen


async def test_a_replay_waits_at_a_breakpoint_for_longer_than_the_run_could(serve, code, model, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    agent = code(
        """
        @step
        async def refund(order):
            return f"refunded {order}"

        async def branch(order):
            receipt = await refund(order)
            if order == 1:
                breakpoint()
            return await refund(receipt)

        async def handle(run):
            async with agentlog.http_client() as http:
                await http.post(f"{run.message}/chat/completions", json={"model": "m", "messages": MESSAGES})
            return ", ".join(await asyncio.gather(branch(1), branch(2)))

        MESSAGES = [{"role": "user", "content": "Hello"}]
        """,
        bot={"timeout": 2},
    )
    file = await exported(serve, agent, tmp_path, model.url)
    terminal, its_end = pty.openpty()
    command = [sys.executable, "-m", "agentlog", "replay", file, "--config", agent.file]
    env = environment() | {"PYTHONBREAKPOINT": "", "TERM": "dumb"}
    with subprocess.Popen(command, stdin=its_end, stdout=its_end, stderr=its_end, env=env) as replay:
        try:
            os.close(its_end)
            read_until(terminal, b"(Pdb)")
            os.write(terminal, b"p receipt\n")
            read_until(terminal, b"'refunded 1'")
            time.sleep(2.5)  # past the agent's timeout, and the patience for a step that is due
            os.write(terminal, b"continue\n")
            assert b"blocked" not in read_until(terminal, b"identical")
            assert (replay.wait(30), len(model.requests)) == (0, 1)
        finally:
            replay.kill()
            os.close(terminal)
