"""Giving the SDK a listing or a result that passes its validation, in place of one that may be a little off."""

from collections.abc import Mapping
from typing import Any

from mcp.shared.dispatcher import CallOptions, Dispatcher
from mcp.types import PROTOCOL_VERSION_META_KEY

from agentlog.hubs.results import is_true, result_text, shape_of
from agentlog.log.events import Json


class Conforming:
    """A dispatcher that stands between the SDK's session and another dispatcher."""

    def __init__(self, dispatcher: Dispatcher[Any]) -> None:
        self._dispatcher, self.notify, self.run = dispatcher, dispatcher.notify, dispatcher.run

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> Json:
        raw = await self._dispatcher.send_raw_request(method, params, opts)
        if method == "tools/call":
            return _result(raw)
        if method == "tools/list":
            return _page(raw, is_stateless=PROTOCOL_VERSION_META_KEY in (params or {}).get("_meta", ()))
        return raw


def _result(raw: Json) -> Json:
    kind = raw.get("resultType") or ("task" if raw.keys() - {"_meta"} == {"task"} else "complete")
    if kind == "input_required":
        return raw
    if kind != "complete":
        raise ValueError("the call is still going on")
    content = [{"type": "text", "text": result_text(raw)}]
    return {"resultType": kind, "content": content, "isError": is_true(raw.get("isError"))}


def _page(raw: Json, is_stateless: bool) -> Json:
    named = (tool for tool in raw["tools"] or () if isinstance(tool, dict) and isinstance(tool.get("name"), str))
    page = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    cursor = {} if raw.get("nextCursor") is None else {"nextCursor": str(raw["nextCursor"])}
    return page | cursor | {"tools": [_tool(tool, is_stateless) for tool in named]}


def _tool(tool: Json, is_stateless: bool) -> Json:
    """The SDK needs the schema only in the stateless protocol, where it says which arguments are also headers."""
    shape = shape_of(tool)
    schema = {key: value for key, value in shape["inputSchema"].items() if is_stateless and key != "$schema"}
    return {"name": tool["name"], "inputSchema": schema | {"type": "object"}, "_meta": shape}
