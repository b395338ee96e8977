"""Python runs that were cut short while steps were under way."""

import asyncio

import pytest

from agentlog.errors import Code
from tests.hubs.support import desk
from tests.python.support import cut_off, ended, replayed
from tests.support.waiting import until

TWO_BRANCHES = """
    @step
    async def ship():
        calls.append("ship")

    @step(risk="read")
    async def look():
        await asyncio.sleep(0.05)

    async def handle(run):
        await ship()
        await asyncio.gather(look(), look())
        return "done"
"""


async def test_neither_a_recovery_nor_a_replay_waits_for_code_to_give_up_what_a_crash_ended(serve, code, monkeypatch):
    monkeypatch.setattr("agentlog.engine.python.workflow.SLACK_SECONDS", 3600)
    agent = code(TWO_BRANCHES)
    server = await serve(agent.config)
    events = await server.events((await (await server.partner()).call("bot"))["runId"])
    assert [event.envelope["step"] for event in events[4:6]] == ["answer/look/1", "answer/look/2"]

    assert (await cut_off(server, events, 6)).answer == "done"
    lost = await cut_off(server, events, 3)  # in the middle of the write
    assert (lost.code, agent.module().calls) == ("OUTCOME_UNKNOWN", ["ship"])
    assert (await replayed(server, lost.id))["verdict"] == "identical"


async def test_a_run_replays_if_a_question_that_was_given_up_had_loaded_a_skills_tools(serve, code, model, hub):
    source = """
        async def handle(run):
            asking = asyncio.create_task(run.ask("clerk", "a"))
            await run.sleep(0)
            while not calls:
                await asyncio.sleep(0.01)
            asking.cancel()
            return "gave up"
    """
    clerk = model.agent("clerk", skills=["desk"])
    agent = code(source, clerk, bot={"uses": ["clerk"]}, make=lambda *agents: desk(model, hub.url, *agents))
    server = await serve(agent.config)
    model.script.append(lambda body: agent.module().calls.append("asked") or [asyncio.Event()])
    result = await (await server.partner()).call("bot")
    assert result["answer"] == "gave up" and "tools/desk" in (await server.record(result["runId"])).steps
    assert (await replayed(server, result["runId"]))["verdict"] == "identical"


@pytest.mark.parametrize(
    ("branches", "last"),
    [
        ("slow(1), slow(2)", "slow/2"),
        ("slow(1), quick(), slow(2)", "slow/2"),
        ("slow(1), later()", "slow/2"),
        ("slow(1), run.sleep(100)", "sleep/1"),
        ("slow(1), run.ask('clerk', 'a')", "ask/1/answer/turn/1"),
        ("run.ask('clerk', 'a'), run.approve('ship')", "ask/1/answer/turn/1"),
    ],
)
async def test_parallel_steps_replay_while_under_way_and_after_a_stop(serve, code, model, hub, branches, last):
    source = f"""
        @step(risk="read")
        async def slow(n):
            await asyncio.Event().wait()

        @step(risk="read")
        async def quick():
            pass

        async def later():
            await asyncio.sleep(0.1)
            await slow(2)

        async def handle(run):
            await asyncio.gather({branches})
    """
    clerk, model.default = model.agent("clerk", skills=["desk"]), [asyncio.Event()]
    agent = code(source, clerk, bot={"uses": ["clerk"]}, make=lambda *agents: desk(model, hub.url, *agents))
    server = await serve(agent.config)
    async with (await server.partner()).start("bot"):
        (journal,) = await until(lambda: list(server.engine.driver.journals.values()))
        await until(lambda: f"answer/{last}" in journal.record.steps)
        await journal.appender.durable()
        assert (await replayed(server, journal.record.id))["verdict"] == "identical"  # so far
        journal.stop(Code.EXECUTION_CANCELLED, "as if by its caller")
        await ended(server, journal.record.id)
    assert (await replayed(server, journal.record.id))["verdict"] == "identical"


async def test_two_writes_that_a_crash_cut_off_together_are_both_sent_again_if_that_is_safe(serve, code):
    source = """
        @step(retry_safe=True)
        async def pay(n):
            await asyncio.sleep(0.05)

        async def handle(run):
            await asyncio.gather(pay(1), pay(2))
            return "paid"
    """
    server = await serve(code(source).config)
    events = await server.events((await (await server.partner()).call("bot"))["runId"])
    assert [event.envelope["step"] for event in events[2:4]] == ["answer/pay/1", "answer/pay/2"]
    assert (await cut_off(server, events, 4)).answer == "paid"


PAY_BESIDE_A_FAILURE = """
    @step(retry_safe=True)
    async def pay():
        await asyncio.sleep(0.1)

    @step(risk="read")
    async def fail():
        raise ValueError

    async def leaves_it_running(run):
        try:
            await asyncio.gather(pay(), fail())
        except Exception:
            return "went on"

    async def cancels_it(run):
        async with asyncio.TaskGroup() as group:
            group.create_task(pay())
            group.create_task(fail())
"""


async def test_a_write_that_outlives_the_function_recovers_and_replays(serve, code):
    server = await serve(code(PAY_BESIDE_A_FAILURE, bot={"function": "MODULE:leaves_it_running"}).config)
    events = await server.events((await (await server.partner()).call("bot"))["runId"])
    for count in range(2, len(events)):
        record = await cut_off(server, events, count)
        assert (record.answer, (await replayed(server, record.id))["verdict"]) == ("went on", "identical"), count


async def test_a_write_that_the_code_cancelled_replays(serve, code):
    server = await serve(code(PAY_BESIDE_A_FAILURE, bot={"function": "MODULE:cancels_it"}).config)
    record = await server.record((await (await server.partner()).call("bot"))["runId"])
    assert (record.code, (await replayed(server, record.id))["verdict"]) == ("OUTCOME_UNKNOWN", "identical")


async def test_a_replay_waits_for_a_branch_as_long_as_its_own_timer_first_took(serve, code, monkeypatch):
    for module in ("order", "workflow"):
        monkeypatch.setattr(f"agentlog.engine.python.{module}.SLACK_SECONDS", 0.05)
    source = """
        @step(risk="read")
        async def slow(seconds):
            await asyncio.Event().wait()

        async def after(seconds):
            await asyncio.sleep(seconds)
            await slow(seconds)

        async def handle(run):
            await asyncio.gather(after(0), after(0.4))
    """
    server = await serve(code(source).config)
    async with (await server.partner()).start("bot"):
        (journal,) = await until(lambda: list(server.engine.driver.journals.values()))
        await until(lambda: "answer/slow/2" in journal.record.steps)
        journal.stop(Code.EXECUTION_CANCELLED, "as if by its caller")
        await ended(server, journal.record.id)
    assert (await replayed(server, journal.record.id))["verdict"] == "identical"


@pytest.mark.parametrize("in_replay", ["goes on", "waits for ever"])
@pytest.mark.parametrize("ending", ["EXECUTION_FAILED", "EXECUTION_CANCELLED"], ids=["timed out", "cancelled"])
async def test_a_run_that_was_cut_off_between_steps_replays(serve, code, ending, in_replay):
    source = """
        async def handle(run):
            await run.ask("inner", "a")
            if "goes on" not in calls:
                calls.append("waiting")
                await asyncio.Event().wait()
            return "late"

        async def inner(run):
            await asyncio.sleep(0.05)  # so that its step is under way for a while in the replay too
            return "b"
    """
    inner = {"name": "inner", "kind": "python", "function": "MODULE:inner"}
    agent = code(source, inner, bot={"uses": ["inner"], "timeout": 1 if ending == "EXECUTION_FAILED" else 30})
    server = await serve(agent.config)
    call = asyncio.create_task((await server.partner()).call("bot"))
    if ending == "EXECUTION_CANCELLED":
        await until(lambda: agent.module().calls)
        (journal,) = server.engine.driver.journals.values()
        journal.stop(Code.EXECUTION_CANCELLED, "as if by its caller")
    result = await call
    agent.module().calls.append(in_replay)
    assert (result["errorCode"], (await replayed(server, result["runId"]))["verdict"]) == (ending, "identical")


async def test_code_that_waits_for_ever_after_a_write_still_times_out_after_a_crash(serve, code):
    source = """
        @step
        async def pay():
            calls.append("pay")

        async def handle(run):
            await pay()
            await asyncio.Event().wait()
    """
    agent = code(source, bot={"timeout": 0.5})
    server = await serve(agent.config)
    events = await server.events((await (await server.partner()).call("bot"))["runId"])
    assert events[3].type == "step.finished"
    recovered = await cut_off(server, events, 4)
    assert (recovered.code, agent.module().calls) == ("EXECUTION_FAILED", ["pay"])
    assert "timed out" in recovered.steps["answer"][-1].failed.payload["detail"]


LOOK = """
    @step(risk="read")
    async def look(name, is_slow=False):
        calls.append(name)
        if is_slow and "quick now" not in calls:
            await asyncio.Event().wait()
        return name

    async def race(*branches):
        tasks = [asyncio.ensure_future(branch) for branch in branches]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winner = next(n for n, task in enumerate(tasks) if task.done())
        for task in tasks:
            task.cancel()
        return winner
"""


async def whole_run(serve, code, source, *others, **options):
    agent = code(LOOK + source, *others, **options)
    server = await serve(agent.config)
    result = await asyncio.wait_for((await server.partner()).call("bot"), 30)
    return server, agent.module().calls, await server.record(result["runId"])


async def cut_at(server, record, step):
    """Recovered from just after the step began."""
    return await cut_off(server, await server.events(record.id), record.steps[step][0].started.seq)


async def test_a_race_whose_steps_end_together_keeps_its_winner(serve, code):
    source = """
    @step(risk="read")
    async def meet(gate):
        if gate == "opens":
            calls[0].set()
        else:
            await calls[0].wait()

    async def handle(run):
        calls[:] = [asyncio.Event()]
        return await look(str(await race(meet("waits"), meet("opens"))))
    """
    server, _, record = await whole_run(serve, code, source)
    assert (await replayed(server, record.id))["verdict"] == "identical"
    assert (await cut_at(server, record, "answer/look/1")).answer == record.answer


async def test_a_long_sleep_that_lost_a_race_does_not_pause_the_run_later(serve, code):
    source = """
    async def handle(run):
        await race(run.sleep(3600), look("a"))
        await asyncio.sleep(0.05)
        return await look("b")
    """
    server, _, record = await whole_run(serve, code, source)
    assert (record.answer, (await replayed(server, record.id))["verdict"]) == ("b", "identical")


async def test_a_long_sleep_that_a_timer_cancelled_replays(serve, code):
    source = """
    async def handle(run):
        busy = asyncio.create_task(look("a", is_slow=True))
        sleeping = asyncio.create_task(run.sleep(3600))
        await asyncio.sleep(0.05)
        sleeping.cancel()
        busy.cancel()
        return "woken"
    """
    server, _, record = await whole_run(serve, code, source)
    assert (record.answer, (await replayed(server, record.id))["verdict"]) == ("woken", "identical")


async def test_a_read_that_the_code_went_on_without_is_not_called_again(serve, code):
    source = """
    async def handle(run):
        try:
            return await asyncio.wait_for(look("first", is_slow=True), 0.05)
        except TimeoutError:
            return await look("second")
    """
    server, calls, record = await whole_run(serve, code, source)
    calls[:] = ["quick now"]
    assert ((await cut_at(server, record, "answer/look/2")).answer, calls) == ("second", ["quick now", "second"])


async def test_a_replay_waits_for_a_timeout_around_several_steps(serve, code, monkeypatch):
    for module in ("order", "workflow"):
        monkeypatch.setattr(f"agentlog.engine.python.{module}.SLACK_SECONDS", 0.2)
    source = """
    @step(risk="read")
    async def work():
        await asyncio.sleep(0.5)

    async def handle(run):
        try:
            async with asyncio.timeout(None) as limit:
                began = asyncio.get_running_loop().time()
                await work()
                limit.reschedule(began + 0.55)
                await look("a", is_slow=True)
        except TimeoutError:
            return await look("late")
    """
    server, _, record = await whole_run(serve, code, source)
    assert (record.answer, (await replayed(server, record.id))["verdict"]) == ("late", "identical")


@pytest.mark.parametrize("branch", ["look('a', is_slow=True)", "writes()"])
async def test_a_branch_times_out_beside_a_long_sleep(serve, code, branch):
    source = f"""
    @step
    async def pay():
        await asyncio.sleep(0.4)

    async def writes():
        await pay()
        await look("a")

    async def handle(run):
        await race(run.sleep(3600), {branch})
    """
    server, _, record = await whole_run(serve, code, source, bot={"timeout": 0.3})
    assert "timed out" in record.ended.payload["detail"]
    assert (await replayed(server, record.id))["verdict"] == "identical"


async def test_a_step_that_was_left_running_is_taken_again_after_a_crash(serve, code):
    source = """
    @step(risk="read")
    async def note():
        await asyncio.sleep(0.1)

    async def handle(run):
        run.left = asyncio.create_task(note()), asyncio.create_task(look("b"))
        return await look("a")
    """
    server, _, record = await whole_run(serve, code, source)
    recovered = await cut_off(server, await server.events(record.id), record.steps["answer/look/1"][0].finished.seq)
    assert recovered.answer == "a" and recovered.steps["answer/note/1"][-1].finished


async def test_a_changed_write_is_not_sent_by_an_agent_that_was_being_asked_at_the_crash(serve, code):
    source = """
    @step(retry_safe=True)
    async def pay(amount):
        calls.append(amount)

    async def handle(run):
        return await run.ask("inner", "a")

    async def inner(run):
        await pay(len(calls))
        return "paid"
    """
    inner = {"name": "inner", "kind": "python", "function": "MODULE:inner"}
    server, calls, record = await whole_run(serve, code, source, inner, bot={"uses": ["inner"]})
    assert ((await cut_at(server, record, "answer/ask/1/answer/pay/1")).code, calls) == ("OUTCOME_UNKNOWN", [0])


async def test_changed_code_that_never_comes_to_its_write_does_not_hold_up_a_recovery(serve, code, monkeypatch):
    monkeypatch.setattr("agentlog.engine.python.workflow.SLACK_SECONDS", 0)
    source = """
    @step(retry_safe=True)
    async def pay():
        calls.append("pay")

    async def handle(run):
        if calls:
            await asyncio.Event().wait()
        await pay()
    """
    server, calls, record = await whole_run(serve, code, source, bot={"timeout": 0.5})
    assert ((await cut_at(server, record, "answer/pay/1")).code, calls) == ("OUTCOME_UNKNOWN", ["pay"])


@pytest.mark.parametrize(("then", "answer"), [("pass", "paying, paid"), ("await race(look('a'), quick())", None)])
async def test_code_whose_write_outlasts_its_timeout_gives_a_whole_answer_or_none(serve, code, then, answer):
    source = f"""
    @step
    async def pay():
        await asyncio.sleep(0.5)

    async def quick():
        pass

    async def handle(run):
        run.say("paying, ")
        await pay()
        {then}
        run.say("paid")
    """
    server, _, record = await whole_run(serve, code, source, bot={"timeout": 0.4})
    assert (record.answer, (await replayed(server, record.id))["verdict"]) == (answer, "identical")
