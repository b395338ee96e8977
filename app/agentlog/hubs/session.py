"""Listing and calling tools on an open session with a hub."""

import asyncio
from typing import Any, cast

import mcp.types as types
import orjson
from mcp import ClientSession
from pydantic_core import to_json

from agentlog import limits
from agentlog.catalog.pins import Shape
from agentlog.hubs.failures import translate_errors
from agentlog.hubs.grants import Link
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, NotAuthorized, Reply
from agentlog.redaction import redact


class HubSession:
    """Its methods raise `CallFailed` or `NotAuthorized`."""

    def __init__(self, link: Link, session: ClientSession) -> None:
        self._link, self._session = link, session

    async def list_tools(self) -> dict[str, Shape]:
        """An empty cursor is a cursor. Some hubs mean the end by it, and then refuse it or start again."""
        shapes: dict[str, Shape] = {}
        cursor, size = None, 0
        for _ in range(limits.LISTING_PAGES):
            try:
                with translate_errors(self._link):
                    params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
                    page = await self._session.list_tools(params=params)
                    text = to_json({tool.name: tool.meta for tool in page.tools}, inf_nan_mode="null").decode()
                    listed: Json = orjson.loads(self._without_secrets(text))  # a bound past 64 bits becomes a float
            except CallFailed as error:
                if cursor == "" and not (error.retry or error.unknown):
                    return shapes
                raise
            if cursor == "" and listed.keys() <= shapes.keys() and (listed or not page.next_cursor):
                return shapes
            shapes, size, cursor = shapes | listed, size + len(text), page.next_cursor
            if size > limits.HUB_RESPONSE_BYTES:
                break
            if cursor is None:
                return shapes
        raise CallFailed(f"hub {self._link.hub.id!r} lists too many tools")

    async def call(self, name: str, arguments: Json, meta: Json | None) -> Reply:
        async def send(state: str | None) -> types.CallToolResult | types.InputRequiredResult:
            with translate_errors(self._link):
                result = await self._session.call_tool(
                    name, arguments, meta=cast(Any, meta), request_state=state, allow_input_required=True
                )
            if isinstance(result, types.InputRequiredResult) and (
                result.input_requests or result.request_state is None
            ):
                raise CallFailed("The tool asked for input from a person, and there is none to ask.")
            return result

        result, delay = await send(None), 0.05
        try:
            while isinstance(result, types.InputRequiredResult):  # only a state: the hub wants to be asked again
                await asyncio.sleep(delay)
                result, delay = await send(result.request_state), min(delay * 2, 1)
        except (CallFailed, NotAuthorized) as error:  # whatever refused this round, the earlier ones have run
            raise CallFailed(str(error), retry=True, unknown=True) from None
        text = self._without_secrets(cast(types.TextContent, result.content[0]).text)
        # An error may quote any credential. Other results are data, which redaction could corrupt.
        if result.is_error:
            text = redact(text)
        if len(text) > limits.TOOL_RESULT_CHARS:
            text = f"{text[: limits.TOOL_RESULT_CHARS]}\n[Cut: the whole result has {len(text)} characters.]"
        return Reply(text, {"isError": True} if result.is_error else None)

    def _without_secrets(self, text: str) -> str:
        for secret in self._link.secrets():
            text = text.replace(secret, "[redacted]")
        return text
