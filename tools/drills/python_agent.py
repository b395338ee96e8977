"""The drill's python agent. It sleeps, asks another agent, waits for a person, and makes writes of its own."""

import asyncio

import aiohttp

import agentlog
from tools.drills.config import SMALL_AMOUNT, TIMEOUT
from tools.drills.evidence import TAG

SLOWLY = "Take your time."
LONG_SLEEP = 5.1  # just long enough for the run to leave memory


@agentlog.step
async def ship(url: str, arguments: dict[str, str | int]) -> int:
    async with aiohttp.request("POST", url, json=arguments, timeout=aiohttp.ClientTimeout(TIMEOUT)) as response:
        response.raise_for_status()
        return response.status


async def handle(run: agentlog.Run) -> str:
    tools, order = run.instructions.split()[0], TAG.findall(run.message)[0]
    async with agentlog.http_client(timeout=TIMEOUT, verify=False) as http:  # certificates are slow to load
        await http.post(f"{tools}/notify", json={"order": order})
    await run.sleep(LONG_SLEEP if SLOWLY in run.message else 0.05)
    arguments = {"order": order, "amount": SMALL_AMOUNT + 1}
    answer, approval = await asyncio.gather(run.ask("clerk", run.message), run.approve("ship", arguments))
    run.say(answer)
    if approval:
        await ship(f"{tools}/ship", arguments)
    return answer
