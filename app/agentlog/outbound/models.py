"""One streamed call to a model, in any protocol. Retrying is the journal's business."""

from collections.abc import Mapping

import aiohttp
import orjson

from agentlog import limits
from agentlog.catalog.agents import has_key_header
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, quoted
from agentlog.outbound.decoding import Completion, Decoder
from agentlog.outbound.http import read_up_to, release_when_ended
from agentlog.outbound.model_errors import classified
from agentlog.outbound.paced_reads import PacedReads
from agentlog.retry_after import retry_after

_ERROR_BYTES = 64 * limits.KIB


async def complete(
    session: aiohttp.ClientSession, url: str, headers: Mapping[str, str], body: Json, decoder: Decoder
) -> Completion:
    headers = {"Content-Type": "application/json", **headers}
    try:
        response = await session.post(url, data=orjson.dumps(body), headers=headers, allow_redirects=False)
        try:
            await _read_reply(response, decoder)
        finally:
            if decoder.over:
                release_when_ended(response)
            else:
                response.release()
    except (aiohttp.ClientError, ValueError) as error:
        if not decoder.done:
            detail = f"the connection to the model failed: {type(error).__name__}: {error}"
            raise CallFailed(detail, retry=True) from None
    return decoder.end()


async def _read_reply(response: aiohttp.ClientResponse, decoder: Decoder) -> None:
    if response.status != 200:
        raise _refusal(response, (await read_up_to(response, _ERROR_BYTES)).decode(errors="replace"))
    pacing = PacedReads(response, decoder.listener)
    while chunk := await response.content.readany():
        decoder.feed(chunk)
        if decoder.over:
            break
        pacing.after(chunk)


def _refusal(response: aiohttp.ClientResponse, text: str) -> CallFailed:
    milliseconds = response.headers.get("retry-after-ms", "")
    if milliseconds.replace(".", "", 1).isdecimal():
        wait: float | None = float(milliseconds) / 1000
    else:
        wait = retry_after(response.headers)
    detail = f"the model answered HTTP {response.status}: {quoted(text) or response.reason}"
    if response.status in (401, 403) and not has_key_header(response.request_info.headers):
        detail += " (the agent has no key in api_key_env or api_key)"
    return classified(detail, text, response.status, wait)
