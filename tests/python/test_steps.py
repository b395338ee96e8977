"""Steps of users' own code: what is recorded, what is repeated, and what ends a run."""

import asyncio
import re
import signal

import httpx2
import pytest

import agentlog
from agentlog.engine.python.failures import may_have_acted
from tests.audit.support import WITH_TOKENS, cli
from tests.hubs.support import outcomes
from tests.python.support import cut_off, ended, replayed
from tests.support.servers import ROOT
from tests.support.waiting import until
from tests.team.support import Api

BUSY = """
    from pydantic import BaseModel

    class Order(BaseModel):
        id: str
        total: float = 0

    class Missing(Exception):
        def __init__(self, order, *, hint):
            super().__init__(f"no order {order}")
            self.hint = hint

    has_quick = asyncio.Event()

    @step(risk="read")
    async def find(order: Order, delay: float = 0) -> Order:
        calls.append("find")
        await (has_quick.wait() if order.id == "slow" else asyncio.sleep(delay))
        if order.id == "lost":
            raise Missing(order.id, hint="ask again")
        return Order(id=order.id, total=12.5)

    @step
    def refund(order: str) -> int:
        calls.append("refund")
        return 1

    @step(risk="read")
    def poll() -> bool:
        return True

    async def handle(run):
        said = []
        has_quick.clear()
        slow, quick = (asyncio.ensure_future(find(Order(id=name))) for name in ("slow", "quick"))
        for done in asyncio.as_completed([slow, quick]):
            said.append((await done).id)
            has_quick.set()
        try:
            await find(order=Order(id="lost"))
        except Missing as error:
            said.append(f"{error}, {error.hint}")
        try:
            await asyncio.wait_for(find(Order(id="never"), 60), 0.02)
        except TimeoutError:
            said.append("gave up")

        async def in_a_task():
            return refund("secret-order")

        said.append(refund("secret-order") + await asyncio.create_task(in_a_task()) + await asyncio.to_thread(poll))
        return repr([*said, slow.result().total, (await run.now()).year > 2000])
"""


async def test_concurrent_failing_and_equal_calls_recover_from_any_event_to_the_same_answer(serve, code):
    agent = code(BUSY)
    server = await serve(agent.config)
    whole = await (await server.partner()).call("bot")
    assert whole["answer"] == "['quick', 'slow', 'no order lost, ask again', 'gave up', 3, 12.5, True]"
    events, calls = await server.events(whole["runId"]), agent.module().calls
    assert "secret-order" not in repr([event.envelope for event in events])
    for count in range(1, len(events)):
        calls.clear()
        record = await cut_off(server, events, count)
        sent = [e for e in events[:count] if e.type == "step.started" and "writes" in e.envelope]
        if sent and sent[-1].seq == count:
            assert (record.code, calls) == ("OUTCOME_UNKNOWN", [])
        else:
            assert (record.answer, calls.count("refund")) == (whole["answer"], 2 - len(sent)), count
    calls.clear()
    tally = (await cli(server, "replay", "--all", "--json")).json
    assert (tally["divergences"], calls) == ([], [])


def test_outside_agentlog_a_step_is_the_plain_function():
    @agentlog.step
    def add(a, b):
        return a + b, agentlog.idempotency_key()

    assert add(object.__name__, "!") == ("object!", None)
    assert asyncio.run(agentlog.step(risk="read")(asyncio.sleep)(0, "woke")) == "woke"


@pytest.mark.parametrize(
    "failure",
    [
        "raise TimeoutError",
        "raise ValueError from ConnectionResetError()",
        "return object()",
        "await asyncio.sleep(9)",
    ],
)
async def test_a_write_whose_outcome_is_unknown_ends_the_run_whatever_is_caught(serve, code, failure):
    agent = code(f"""
        @step
        async def refund():
            calls.append("refund")
            {failure}

        async def handle(run):
            for _ in range(3):
                try:
                    return await asyncio.wait_for(refund(), 0.3)
                except BaseException:
                    pass
            return "All is well."
    """)
    result = await (await (await serve(agent.config)).partner()).call("bot")
    assert (result["errorCode"], agent.module().calls) == ("OUTCOME_UNKNOWN", ["refund"])


def caused(error, cause):
    error.__cause__ = cause
    return error


def answered(status):
    return httpx2.HTTPStatusError("", request=None, response=httpx2.Response(status))


@pytest.mark.parametrize(
    ("error", "is_lost"),
    [
        (answered(504), True),
        (answered(404), False),
        (asyncio.IncompleteReadError(b"", 1), True),
        (caused(httpx2.ConnectTimeout(""), TimeoutError()), False),
        (caused(httpx2.ConnectError("the second try"), httpx2.ReadTimeout("the first")), True),
        (type("ExceptionGroup", (Exception,), {"exceptions": [KeyError(), TimeoutError()]})(), True),
    ],
)
def test_an_error_says_whether_a_write_may_have_acted(error, is_lost):
    assert may_have_acted(error) == is_lost


async def test_a_lost_write_inside_a_step_is_not_made_again_by_that_step(serve, code):
    agent = code("""
        @step
        def refund():
            calls.append("refund")
            raise TimeoutError

        @step
        async def settle():
            for _ in range(3):
                try:
                    return refund()
                except Exception:
                    pass

        async def handle(run):
            return repr(await settle())
    """)
    result = await (await (await serve(agent.config)).partner()).call("bot")
    assert (result["errorCode"], agent.module().calls) == ("OUTCOME_UNKNOWN", ["refund"])


async def test_a_write_that_was_made_gives_its_result_whatever_its_annotation_says(serve, code):
    agent = code("""
        from pydantic import BaseModel, Field

        class Receipt(BaseModel):
            order_id: str = Field(alias="orderId")

        @step
        async def refund() -> Receipt:
            return Receipt(orderId="7")

        @step
        async def notify(result) -> int:
            return result

        async def handle(run):
            return repr([(await refund()).order_id, await notify(None), await notify("sent")])
    """)
    assert (await (await (await serve(agent.config)).partner()).call("bot"))["answer"] == "['7', None, 'sent']"


async def test_a_timeout_gives_up_a_read_and_waits_for_a_write(serve, code):
    source = """
        @step(risk="read")
        async def look():
            await asyncio.sleep(60)

        @step
        async def refund():
            await asyncio.sleep(0.5)

        async def handle(run):
            await asyncio.gather(look(), refund(), return_exceptions=True)
            return "in time"
    """
    server = await serve(code(source, bot={"timeout": 0.3}).config)
    record = await server.record((await (await server.partner()).call("bot"))["runId"])
    assert "timed out after 0.3 s" in record.ended.payload["detail"]
    assert record.steps["answer/refund/1"][-1].finished and record.steps["answer/look/1"][-1].reason == "abandoned"
    assert (await replayed(server, record.id))["verdict"] == "identical"


async def test_a_retry_safe_write_is_made_again_with_the_same_key(serve, code):
    agent = code("""
        @step(retry_safe=True)
        async def refund(order):
            calls.append(agentlog.idempotency_key())
            if len(calls) == 1:
                raise ConnectionResetError
            return "done"

        async def handle(run):
            return await refund("7") + await refund("7")
    """)
    result = await (await (await serve(agent.config)).partner()).call("bot")
    first, again, other = agent.module().calls
    assert (result["answer"], again) == ("donedone", first) and other != first


async def test_nested_calls_belong_to_their_step_and_a_lost_step_raises(serve, code):
    agent = code("""
        from concurrent.futures import ThreadPoolExecutor

        @step
        def inner():
            calls.append("inner")
            return "in"

        @step
        async def outer():
            return inner()

        @step(risk="read")
        async def sly():
            return inner()

        async def handle(run):
            said = [await outer()]
            for attempt in (sly, lambda: asyncio.wrap_future(ThreadPoolExecutor().submit(inner))):
                try:
                    await attempt()
                except RuntimeError as error:
                    said.append(type(error).__name__)
            return " ".join(said)
    """)
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot")
    assert (result["answer"], agent.module().calls) == ("in WriteInRead OutsideRun", ["inner"])
    assert list(outcomes(await server.record(result["runId"]))) == ["answer", "answer/outer/1", "answer/sly/1"]


STRAYING = """
    order = "7"

    @step(risk="read")
    async def look(order):
        return order

    @step
    async def refund(order):
        calls.append(order)

    async def handle(run):
        await refund(await look(order))
        await asyncio.sleep(0 if calls != ["7"] else 60)
        return "done"
"""


async def test_code_that_strays_from_its_record_stops_before_any_write_and_says_where(serve, code):
    agent = code(STRAYING)
    server = await serve(agent.config)
    agent.module().calls.append("so that it does not wait")
    whole = await (await server.partner()).call("bot")
    events = await server.events(whole["runId"])
    agent.module().order, agent.module().calls[:] = "8", []

    record = await cut_off(server, events, 4)  # after the read
    assert record.ended.payload["detail"].endswith("step answer/look/1 comes next, and it called answer/look/2 instead")
    assert (await cut_off(server, events, 6)).code == "EXECUTION_FAILED"  # after the write
    assert agent.module().calls == []
    replay = await replayed(server, whole["runId"])
    assert (replay["step"], replay["diff"][-2:]) == ("answer/look/1", ['-  order: "7"', '+  order: "8"'])


@pytest.mark.parametrize(
    ("ending", "cause"), [("1 / 0", "ZeroDivisionError"), ("exit(3)", "SystemExit"), ("7", "must return text")]
)
async def test_an_exception_fails_the_run_with_its_traceback_in_the_trace_alone(serve, code, ending, cause):
    agent = code(f"from sys import exit\nasync def handle(run):\n    return {ending}")
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot")
    assert result["errorCode"] == "EXECUTION_FAILED" and cause not in repr(result)
    shown = (await cli(server, "trace", result["runId"], "--step", "answer")).out
    assert cause in shown and (ending == "7" or "line 8, in handle" in shown)
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


async def test_a_timeout_and_a_cancellation_stop_code_that_would_not_stop(serve, code):
    agent = code(
        """
        @step(risk="read")
        async def tick():
            await asyncio.sleep(0.02)

        async def handle(run):
            while True:
                try:
                    await tick()
                except Exception:
                    pass
        """,
        bot={"timeout": 0.5},
    )
    server = await serve(agent.config, **WITH_TOKENS)
    api = Api(server, "admin-token")
    timed_out, cancelled = await api.start(), await api.start()
    await api.send("POST", f"/runs/{cancelled}/cancel")
    assert "timed out after 0.5 s" in (await ended(server, timed_out)).ended.payload["detail"]
    assert (await ended(server, cancelled)).status == "cancelled"
    assert (await cli(server, "replay", "--all", "--json")).json["identical"] == 2


async def test_a_fork_reuses_steps_takes_a_result_and_guards_writes(serve, code):
    agent = code(STRAYING)
    server = await serve(agent.config)
    agent.module().calls.append("so that it does not wait")
    run_id = (await (await server.partner()).call("bot"))["runId"]
    await server.stop()
    fork = "fork", run_id, "--config", agent.file, "--json", "--at", "answer/look/1"
    same, refused = (await cli(server, *fork)).json, (await cli(server, *fork, "--result", "9")).json
    assert [step["status"] for step in same["steps"]] == ["ok", "ok", "reused"]
    assert "--allow-writes" in refused["detail"] and agent.module().calls[1:] == ["7"]
    assert (await cli(server, *fork, "--result", "9", "--allow-writes")).json["answer"] == "done"
    assert agent.module().calls[1:] == ["7", "9"]


@pytest.mark.sqlite_only
async def test_the_first_agent_of_the_docs_outlives_a_kill_and_replays_only_with_its_config(spawn, tmp_path):
    page = (ROOT / "docs/python-agents.md").read_text()
    for source, name in re.findall(r"```\w+\n(# (claims\.\w+)\n.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(source.replace("run.sleep(3)", "run.sleep(1)"))
    server = await spawn(None, "--config", tmp_path / "claims.yaml")
    running = asyncio.create_task(server.command("run", "1042", "--agents", "claims"))
    assert await server.process.stdout.readline() == b"refunding 1042\n"
    (run,) = await server.runs()

    async def is_asleep():
        return any("sleep" in name for name in (await server.record(run.id)).steps)

    await until(is_asleep)
    await server.restart()
    assert (await running)[:2] == (0, "Refunded 12.5 for order 1042. Order 1042 is within 30 days.\n")
    server.process.send_signal(signal.SIGTERM)
    assert await server.process.stdout.read() == b""
    assert (await server.command("replay", run.id, "--config", tmp_path / "claims.yaml"))[0] == 0
    status, _, errors = await server.command("replay", run.id)
    assert status == 2 and "claims:handle is not loaded: give the --config that names it" in errors


@pytest.mark.sqlite_only
async def test_what_leaves_outside_a_step_is_noted_live_and_refused_in_a_replay(spawn, code):
    agent = code("""
        import time

        def dawdle():
            time.sleep(0.9)

        async def handle(run):
            if run.message == "block":
                dawdle()
            elif run.message == "program":
                await (await asyncio.create_subprocess_exec("true")).wait()
            else:
                try:
                    (await asyncio.open_connection("127.0.0.1", int(run.message)))[1].close()
                except OSError:
                    pass
            return "done"
    """)
    server = await spawn(None, "--config", agent.file)
    partner = await server.partner()
    for message, note in ((str(server.port), "opened a socket"), ("program", "ran a program")):
        run_id = (await partner.call("bot", message))["runId"]
        assert f"the code of 'bot' {note} outside any step" in (await server.command("trace", run_id))[1]
        status, out, _ = await server.command("replay", run_id, "--config", agent.file)
        assert status == 1 and note in out
    await partner.call("bot", "block")
    assert re.search(r"blocked for 0.5 s, in dawdle \(.*agent_\d+\.py:\d+\)", server.log_file.read_text())


async def test_a_step_gets_copies_so_a_run_and_its_replay_see_the_same_arguments(serve, code):
    agent = code("""
        import dataclasses, threading, pydantic

        class Basket(pydantic.BaseModel):
            items: list[str]
            _lock = pydantic.PrivateAttr(default_factory=threading.Lock)

        @dataclasses.dataclass(frozen=True)
        class Shop:
            tags: set[str]

            @step
            async def fill(self, basket: Basket, *, others: dict) -> int:
                calls.append(self)
                basket.items.append("x")
                others["shops"][0].tags.add("x")
                return len(basket.items)

        shop = Shop(set())

        async def handle(run):
            basket, others = Basket(items=["a"]), {"shops": [Shop({"b"})]}
            return f"{await shop.fill(basket, others=others)} {basket.items} {others['shops'][0].tags}"
    """)
    server = await serve(agent.config)
    result = await (await server.partner()).call("bot")
    assert result["answer"] == "2 ['a'] {'b'}" and agent.module().calls[0] is agent.module().shop
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


async def test_a_server_that_is_stopping_begins_no_write_that_it_would_cut_short(serve, code):
    agent = code("""
        @step(risk="read")
        async def think() -> None:
            calls.append("think")
            await asyncio.sleep(0.7)

        @step
        async def refund() -> str:
            calls.append("refund")
            await asyncio.sleep(1)
            return "refunded"

        async def handle(run):
            await think()
            return await refund()
    """)
    server = await serve(agent.config | {"server": {"drain_seconds": 1}})
    run_id = await Api(server, server.location.admin_token()).start(agents=["bot"])
    await until(lambda: agent.module().calls)
    await server.restart()
    assert (await ended(server, run_id)).answer == "refunded" and agent.module().calls.count("refund") == 1


async def test_what_a_named_tuple_a_deque_or_an_extra_field_holds_is_copied_too(serve, code):
    agent = code("""
        import collections, typing, pydantic

        class Pair(typing.NamedTuple):
            items: list

        class Loose(pydantic.BaseModel, extra="allow"):
            pass

        @step
        async def fill(pair: Pair, queue: collections.deque, loose: Loose) -> int:
            for items in (pair.items, queue[0], loose.items):
                items.append("x")
            return queue.maxlen

        async def handle(run):
            pair, queue, loose = Pair([]), collections.deque([[]], 3), Loose(items=[])
            return f"{await fill(pair, queue, loose)} {pair.items} {queue[0]} {loose.items}"
    """)
    server = await serve(agent.config)
    assert (await (await server.partner()).call("bot"))["answer"] == "3 [] [] []"


@pytest.mark.parametrize(("own_timeout", "agents_timeout", "budget"), [(0.3, 60, 60), (60, 1.6, 60), (60, 60, 1.8)])
async def test_a_write_that_waits_for_the_next_server_does_not_time_out(
    serve, code, own_timeout, agents_timeout, budget
):
    source = f"""
        @step(risk="read")
        async def think() -> None:
            calls.append("think")
            await asyncio.sleep(1.2)

        @step
        async def refund() -> str:
            calls.append("refund")
            return "refunded"

        async def handle(run):
            await think()
            try:
                return await asyncio.wait_for(refund(), {own_timeout})
            except TimeoutError:
                return "too slow"
    """
    agent = code(source, bot={"timeout": agents_timeout})
    server = await serve(agent.config | {"server": {"drain_seconds": 2}})
    run_id = await Api(server, server.location.admin_token()).start(agents=["bot"], budget={"max_seconds": budget})
    await until(lambda: agent.module().calls)
    await server.restart()
    assert (await ended(server, run_id)).answer == "refunded" and agent.module().calls.count("refund") == 1
    assert (await replayed(server, run_id))["verdict"] == "identical"
