"""Small random programs of the kinds that users write, and the python agent that runs the one in its message.

A program is a list: its form, and then that form's arguments. Its result has the same shape.
"""

import asyncio
import itertools
import json
from collections import defaultdict

import agentlog
from agentlog.engine.python.workflow import OutsideRun

LONG_MS = 600_000
PAUSE_MS = 40  # tests make a sleep of this length pause its run

calls = defaultdict(list)  # by idempotency key: the steps that were really called
_serials = itertools.count()


def generated(random):
    """The code's own timers are not on the record, so one is set only at the start, where nothing races with it."""
    body = _part(random, 3, may_write=True, may_ask=True)
    if random.random() < 0.2:
        return ["seq", [random.choice(["wait_for", "timeout"]), 5, ["read", "stuck", LONG_MS]], body]
    return body


def _part(random, depth, may_write, may_ask):
    def part(*, is_cancelled=False, may_ask=may_ask):
        writes = may_write and (not is_cancelled or random.random() < 0.15)  # a cancelled write ends the run
        return _part(random, depth - random.choice([1, 1, 2]), writes, may_ask)

    def parts(**options):
        return [part(**options) for _ in range(random.choice([2, 2, 3]))]

    if depth <= 0:
        return _leaf(random, may_write)
    forms = ["seq", "seq", "gather", "race"] * 2 + ["group", "limit", "try", "ask", "spawn", "finally"]
    match form := random.choice(forms):
        case "seq" | "gather":
            return [form, *parts()]
        case "group":
            return [form, *parts(is_cancelled=True)]
        case "race":
            deadline = [["sleep", LONG_MS]] if random.random() < 0.2 else []
            return [form, *parts(is_cancelled=True), *deadline]
        case "limit":
            return [random.choice(["wait_for", "timeout"]), LONG_MS, part()]
        case "spawn":
            return [form, part(), part()]
        case "finally":
            return [form, part(), ["read", "a", 0]]
        case "ask" if may_ask:
            return [form, part(may_ask=False)]
    return ["try", part()]


def _leaf(random, may_write):
    """There are few keys and durations, so that equal calls and simultaneous results are common."""
    key, ms = random.choice("ab"), random.choice([0, 0, 2, 5, 12])
    forms = ["read"] * 4 + ["fail", "sleep", "now", "say", "poll"] + ["write", "write", "safe"] * may_write
    match form := random.choice(forms):
        case "sleep":
            return [form, random.choice([ms, ms, PAUSE_MS])]
        case "now":
            return [form]
        case "say":
            return [form, key]
    return [form, key, ms]


def is_right(program, result):
    """Whether the program may give this result, under some timing of its steps."""
    match program, result:
        case ["read" | "write" | "safe", key, _], str():
            return result.rstrip("0123456789") == key
        case ["poll", key, ms], list():
            return all(is_right(["read", key, ms], each) for each in result)
        case (["sleep" | "say", _], None) | (["now"], str()):
            return True
        case ["seq" | "gather" | "group", *parts], list():
            return len(parts) == len(result) and all(map(is_right, parts, result))
        case ["race", *parts], [winner, value]:
            return is_right(["try", parts[winner]], value)
        case ["wait_for" | "timeout", ms, part], _:
            return is_right(part, result) if ms == LONG_MS else result == "late"
        case ["try", part], _:
            return '"fail"' in json.dumps(part) if result == "refused" else is_right(part, result)
        case ["ask", part], [value, _]:
            return is_right(["try", part], value)
        case ((["spawn", _, part] | ["finally", part, _]), _):
            return is_right(part, result)
    return False


class Refusal(Exception):
    pass


async def _call(risk, key, ms):
    calls[agentlog.idempotency_key()].append(risk)
    await asyncio.sleep(ms / 1000)
    return f"{key}{next(_serials)}"


@agentlog.step(risk="read")
async def read(key, ms):
    return await _call("read", key, ms)


@agentlog.step
async def write(key, ms):
    return await _call("write", key, ms)


@agentlog.step(retry_safe=True)
async def safe(key, ms):
    return await _call("safe", key, ms)


@agentlog.step(risk="read")
async def fail(key, ms):
    raise Refusal(await _call("fail", key, ms))


async def handle(run):
    """Its answer also has the order in which the code got its steps' results."""
    run.tasks, run.seen = [], []
    return json.dumps([await evaluate(run, ["try", json.loads(run.message)]), run.seen])


async def evaluate(run, program):
    match program:
        case ["read" | "write" | "safe" | "fail" as form, key, ms]:
            run.seen.append(result := await globals()[form](key, ms))
            return result
        case ["poll", key, ms]:
            seen = [await read(key, ms)]
            while int(seen[-1][1:]) % 2 and len(seen) < 3:
                seen.append(await read(key, ms))
            return seen
        case ["sleep", ms]:
            return await run.sleep(ms / 1000)
        case ["now"]:
            return (await run.now()).isoformat()
        case ["say", key]:
            return run.say(key)
        case ["ask", part]:
            return json.loads(await run.ask("inner", json.dumps(part)))
        case ["seq", *parts]:
            return [await evaluate(run, part) for part in parts]
        case ["gather", *parts]:
            return await asyncio.gather(*(evaluate(run, part) for part in parts))
        case ["group", *parts]:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(evaluate(run, part)) for part in parts]
            return [task.result() for task in tasks]
        case ["race", *parts]:
            tasks = [asyncio.create_task(evaluate(run, ["try", part])) for part in parts]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                return next([n, task.result()] for n, task in enumerate(tasks) if task.done())
            finally:
                for task in tasks:
                    task.cancel()
        case ["wait_for", ms, part]:
            try:
                return await asyncio.wait_for(evaluate(run, part), ms / 1000)
            except TimeoutError:
                return "late"
        case ["timeout", ms, part]:
            try:
                async with asyncio.timeout(ms / 1000):
                    return await evaluate(run, part)
            except TimeoutError:
                return "late"
        case ["spawn", unawaited, part]:
            run.tasks.append(asyncio.create_task(evaluate(run, ["try", unawaited])))
            return await evaluate(run, part)
        case ["finally", part, clean_up]:
            try:
                return await evaluate(run, part)
            finally:
                await evaluate(run, clean_up)
        case ["try", part]:
            try:
                return await evaluate(run, part)
            except (Refusal, ExceptionGroup):
                return "refused"
            except OutsideRun:  # in a task that was left running
                return None
    raise ValueError(program)
