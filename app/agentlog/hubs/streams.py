"""The pair of streams that the SDK takes as a transport, with a bound on what waits in each."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import Self

import anyio
from mcp import MCPError
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError, JSONRPCRequest, JSONRPCResponse, jsonrpc_message_adapter

from agentlog import limits
from agentlog.hubs.repair import read_message
from agentlog.outbound.calls import CallFailed

_MOST_WAITING = 32  # messages
POLL_SECONDS = 0.01  # a full inbox gives no signal when it has room again


class Inbox:
    """The hub's messages. When it is closed, the SDK fails every request that is still waiting."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._sender, self.stream = anyio.create_memory_object_stream[SessionMessage | Exception](inf)
        self._on_close = on_close

    def put(self, message: bytes) -> bool:
        """False if it is no JSON-RPC message."""
        try:
            parsed = jsonrpc_message_adapter.validate_python(read_message(message), by_name=False)
        except ValueError:
            return False
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._sender.send_nowait(SessionMessage(parsed))
        return True

    @property
    def is_full(self) -> bool:
        """The SDK takes messages more slowly than a hub can send them, so its transport must then stop reading."""
        return self.stream.statistics().current_buffer_used >= _MOST_WAITING

    async def pass_on(self, message: bytes) -> None:
        """Put it in, and return when there is room for the next."""
        self.put(message)
        await anyio.sleep(0)
        while self.is_full:
            await anyio.sleep(POLL_SECONDS)

    def close(self) -> None:
        self._sender.close()
        self._on_close()


class Outbox:
    """Each message is written in its sender's own task, and a failure to write a request is raised to that sender.

    Other failures are dropped. A call sends its own cancellation, and a refusal of that would pass for a refusal of the
    call, which may have run.
    """

    def __init__(self, write: Callable[[bytes], Awaitable[None]], unread_bytes: Callable[[], int] = lambda: 0) -> None:
        self._write, self._unread_bytes = write, unread_bytes
        self._replies = 0  # that are being written

    async def send(self, item: SessionMessage, /) -> None:
        """A hub that sends requests faster than it takes the replies loses some, or they would pile up here."""
        is_reply = isinstance(item.message, JSONRPCResponse | JSONRPCError)
        if is_reply and (self._replies >= _MOST_WAITING or self._unread_bytes() > limits.HUB_RESPONSE_BYTES):
            return
        self._replies += is_reply
        try:
            await self._write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode())
        except (MCPError, CallFailed):
            if isinstance(item.message, JSONRPCRequest):
                raise
        finally:
            self._replies -= is_reply

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass
