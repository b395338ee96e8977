import agentlog


@agentlog.step  # its result is recorded, and it is never called twice
async def refund(order: str) -> str:
    print("Paying back order", order, flush=True)
    return f"Order {order} is refunded."


async def handle(run: agentlog.Run) -> str:
    receipt = await refund(run.message)
    await run.sleep(8)  # time to kill the server
    return receipt
