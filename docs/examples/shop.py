"""The business that the examples share. It knows nothing of agentlog."""

import os

MODEL = os.environ.get("MODEL", "my-model")
INSTRUCTIONS = "Look an order up before you refund it."

refunded: list[str] = []


def look(order: str) -> str:
    return f"Order {order} is paid."


def refund(order: str) -> str:
    refunded.append(order)
    return f"Order {order} is refunded."
