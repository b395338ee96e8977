"""A refund desk whose model does what its prompt says."""

import asyncio
from types import SimpleNamespace

from tests.audit.support import WITH_TOKENS
from tests.hubs.support import desk, look, refund

PRICE = {"input": 1000, "output": 1000}  # a call costs 0.015


def clerk(body):
    """It looks the order up, refunds it, and says so."""
    prompt = body["messages"][0]["content"]
    if body["model"] == "judge":
        return '{"verdict": "%s", "reason": "I compared them."}' % ("worse" if "order 20" in prompt else "equivalent")
    asked = max(n for n, message in enumerate(body["messages"]) if message["role"] == "user")
    order, turn = body["messages"][asked]["content"], (len(body["messages"]) - asked) // 2
    if turn == 0:
        return look("other" if "Look elsewhere" in prompt else order)
    if turn == 1 and "Never refund" not in prompt:
        return refund("wrong" if "Be careless" in prompt and order == "1" else order)
    return f"Sorry. Refunded order {order}." if "Apologise" in prompt and int(order) % 20 == 0 else f"Refunded {order}."


async def recorded_desk(serve, model, hub, orders):
    """A server that has refunded these orders. After that, the hub and the model have heard nothing."""

    def config(prompt="Help.", **fields):
        bot = model.agent(skills=["desk"], system_prompt=prompt, **{"price": PRICE, "retries": 0, **fields})
        return desk(model, hub.url, bot, model.agent("judge"), limits={"requests_per_minute": 100_000})

    model.default = clerk
    server = await serve(config(), **WITH_TOKENS)
    partner, ids = await server.partner(), {}
    for start in range(0, len(orders), 4):
        wave = orders[start : start + 4]
        results = await asyncio.gather(*(partner.call("bot", str(order)) for order in wave))
        ids |= {order: result["runId"] for order, result in zip(wave, results, strict=True)}
    for heard in (hub.methods, hub.calls, model.requests):
        heard.clear()
    return SimpleNamespace(server=server, config=config, ids=ids)


def verdicts(ran):
    return {verdict: n for verdict, n in ran.json["counts"].items() if n}
