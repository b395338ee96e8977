"""One streamed call to an OpenAI-compatible chat API. Retrying is the journal's business."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

import aiohttp
import orjson

from agentlog import limits
from agentlog.event_stream import EventStreamParser
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, Listener, Reply, quoted
from agentlog.outbound.chat_completions import Completion
from agentlog.outbound.model_errors import classified

_ERROR_BYTES = 64 * limits.KIB
_EVENT_BYTES = 8 * limits.OUTPUT_BYTES  # JSON may spend six bytes on a character


async def complete(
    session: aiohttp.ClientSession, base_url: str, headers: Mapping[str, str] | None, body: Json, listener: Listener
) -> Reply:
    headers = {"Content-Type": "application/json", **(headers or {})}
    base, mark, query = base_url.partition("?")
    url = f"{base.rstrip('/')}/chat/completions{mark}{query}"
    completion = Completion(listener)
    try:
        async with session.post(url, data=orjson.dumps(body), headers=headers, allow_redirects=False) as response:
            if response.status != 200:
                raise _refusal(response, (await read_up_to(response, _ERROR_BYTES)).decode(errors="replace"))
            if response.content_type == "application/json":  # some servers cannot stream
                completion.add(await read_up_to(response, _EVENT_BYTES))
            else:
                await _read_stream(response, completion)
    except (aiohttp.ClientError, ValueError) as error:
        if not completion.done:
            raise CallFailed(
                f"the connection to the model failed: {type(error).__name__}: {error}", retry=True
            ) from None
    return completion.reply()


async def _read_stream(response: aiohttp.ClientResponse, completion: Completion) -> None:
    parser = EventStreamParser(_EVENT_BYTES)
    async for chunk in response.content.iter_any():
        for event in parser.feed(chunk):
            completion.add(event.data)
            if event.data == b"[DONE]":
                return
    for event in parser.feed(b"\n\n"):  # a last event may lack its blank line
        completion.add(event.data)


async def read_up_to(response: aiohttp.ClientResponse, most: int) -> bytes:
    body = bytearray()
    while len(body) < most and (chunk := await response.content.read(most - len(body))):
        body += chunk
    return bytes(body)


def retry_after(header: str) -> float | None:
    """Seconds, from either form of the header."""
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return max(0, seconds)


def _refusal(response: aiohttp.ClientResponse, text: str) -> CallFailed:
    milliseconds = response.headers.get("retry-after-ms", "")
    if milliseconds.replace(".", "", 1).isdecimal():
        wait: float | None = float(milliseconds) / 1000
    else:
        wait = retry_after(response.headers.get("Retry-After", ""))
    detail = f"the model answered HTTP {response.status}: {quoted(text) or response.reason}"
    return classified(detail, text, response.status, wait)
