"""Signed notices, as Standard Webhooks describes them."""

import base64
import hmac
import time

import aiohttp

from agentlog import limits
from agentlog.outbound.calls import CallFailed
from agentlog.retry_after import retry_after

PREFIX = "whsec_"


class Declined(CallFailed):
    """The receiver answered, and not with 2xx."""

    def __init__(self, status: int, wait: float | None) -> None:
        super().__init__(f"it answered HTTP {status}")
        self.status, self.wait = status, wait


def as_secret(key: bytes) -> str:
    return PREFIX + base64.b64encode(key).decode()


def _key(secret: str) -> bytes:
    """A secret in the standard's form is Base64. Any other is taken as it is written."""
    try:
        return base64.b64decode(secret.removeprefix(PREFIX) + "==") if secret.startswith(PREFIX) else secret.encode()
    except ValueError:
        raise CallFailed(f"the secret begins with {PREFIX}, and the rest is not Base64") from None


async def send_notice(session: aiohttp.ClientSession, url: str, secret: str, notice_id: str, body: bytes) -> None:
    """Raises `CallFailed` unless the receiver answers 2xx in time."""
    timestamp = str(int(time.time()))
    signature = hmac.digest(_key(secret), f"{notice_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": notice_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    timeout = aiohttp.ClientTimeout(total=limits.NOTICE_SECONDS)
    try:
        async with session.post(url, data=body, headers=headers, allow_redirects=False, timeout=timeout) as response:
            if not 200 <= response.status < 300:
                raise Declined(response.status, retry_after(response.headers))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise CallFailed(f"the connection failed: {type(error).__name__}") from None
