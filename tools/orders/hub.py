"""A point of sale as an MCP server. Its orders live in memory."""

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

hub = MCPServer("Point of sale", log_level="CRITICAL")
ORDERS = {
    "1001": {"item": "teapot", "total": "24.00", "status": "paid"},
    "1002": {"item": "kettle", "total": "59.50", "status": "paid"},
    "1003": {"item": "two cups", "total": "12.00", "status": "refunded"},
}


@hub.tool(annotations=ToolAnnotations(read_only_hint=True))
async def list_orders() -> dict[str, dict[str, str]]:
    """List every order by its id, with its item, total and status."""
    return ORDERS


@hub.tool(annotations=ToolAnnotations(destructive_hint=True))
async def refund_order(order_id: str) -> str:
    """Give a paid order's money back."""
    order = ORDERS.get(order_id)
    if order is None or order["status"] != "paid":
        raise ToolError(f"Order {order_id} is {order['status'] if order else 'unknown'}, so it cannot be refunded.")
    order["status"] = "refunded"
    return f"Refunded {order['total']} for order {order_id} ({order['item']})."
