"""The pair of streams that the SDK takes as a transport, for the two transports that are ours."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf
from typing import Self

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from agentlog.hubs.repair import repaired

_MOST_WAITING = 32  # messages


class Inbox:
    """The hub's messages. When it is closed, the SDK fails every request that is still waiting."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._sender, self.stream = anyio.create_memory_object_stream[SessionMessage | Exception](inf)
        self._on_close = on_close

    def put(self, message: bytes) -> bool:
        """False if it is no JSON-RPC message."""
        try:
            parsed = jsonrpc_message_adapter.validate_json(repaired(message), by_name=False)
        except ValueError:
            return False
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._sender.send_nowait(SessionMessage(parsed))
        return True

    async def wait_for_room(self) -> None:
        """The SDK takes messages more slowly than a hub can send them. The buffer gives no signal, so this polls."""
        while self.stream.statistics().current_buffer_used >= _MOST_WAITING:
            await anyio.sleep(0.01)

    def close(self) -> None:
        self._sender.close()
        self._on_close()


class Outbox:
    """Each message is written in its sender's own task, so a failure to write it is raised to that sender."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write

    async def send(self, item: SessionMessage, /) -> None:
        await self._write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async def aclose(self) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass
