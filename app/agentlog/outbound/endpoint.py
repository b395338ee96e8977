"""Agents of the kind `http`."""

import aiohttp
import orjson

from agentlog import limits
from agentlog.catalog.agents import HttpAgent
from agentlog.outbound.calls import CallFacts, CallFailed, Reply, quoted
from agentlog.outbound.charsets import codec_for, decoded
from agentlog.outbound.http import read_up_to

_LOST_BY_A_GATEWAY = (502, 504)


def fact_headers(facts: CallFacts, company: str | None) -> dict[str, str]:
    headers = {
        "Agentlog-Run-Id": facts.run,
        "Agentlog-Conversation-Id": facts.conversation,
        "Agentlog-App-Id": facts.app,
        "Agentlog-Company-Id": company,
        "Idempotency-Key": facts.key,
    }
    return {name: value for name, value in headers.items() if value}


async def post_message(
    session: aiohttp.ClientSession, agent: HttpAgent, message: str, headers: dict[str, str]
) -> Reply:
    headers = headers | {"Content-Type": "application/json"}
    if not agent.retry_safe:  # a kept connection may be closed just as it is reused, which would look like a lost write
        headers["Connection"] = "close"
    try:
        data = orjson.dumps({"message": message})
        async with session.post(agent.url, data=data, headers=headers, allow_redirects=False) as response:
            body = await read_up_to(response, limits.OUTPUT_BYTES + 1)
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise CallFailed(f"cannot connect to the agent: {error}") from None
    except aiohttp.ClientError as error:
        raise CallFailed(f"the connection to the agent failed: {type(error).__name__}", unknown=True) from None
    try:
        text = decoded(body, codec_for(response.charset or "utf-8"))
    except (LookupError, ValueError):
        text = decoded(body, "utf-8")
    if not 200 <= response.status < 300:
        detail = f"the agent answered HTTP {response.status}: {quoted(text)[:500]}"
        raise CallFailed(detail, unknown=response.status in _LOST_BY_A_GATEWAY)
    if len(body) > limits.OUTPUT_BYTES:
        raise CallFailed(f"the agent's reply is longer than {limits.OUTPUT_BYTES} bytes")
    return Reply(text)
