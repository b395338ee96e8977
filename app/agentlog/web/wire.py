"""JSON in and out of HTTP."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

import orjson
from aiohttp import web

from agentlog import limits
from agentlog.errors import Code, Refused

JSON_HEADERS = {"Content-Type": "application/json; charset=utf-8"}


class HttpError(Exception):
    """An error of the team and admin APIs: `{"error": text}`, and any other fields."""

    def __init__(self, status: int, error: str, headers: Mapping[str, str] | None = None, **fields: object) -> None:
        self.status, self.body, self.headers = status, {"error": error, **fields}, headers


class BadJson(Refused):
    def __init__(self, cause: str) -> None:
        super().__init__(Code.INVALID_REQUEST)
        self.cause = cause


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    body = value if isinstance(value, bytes) else orjson.dumps(value)
    return web.Response(body=body, status=status, headers={**JSON_HEADERS, **(headers or {})})


async def read_body(request: web.Request) -> bytes:
    """Raises `Refused` for a body that is too large, too slow, compressed or broken."""
    if (request.content_length or 0) > limits.BODY_BYTES:
        raise Refused(Code.PAYLOAD_TOO_LARGE)
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Refused(Code.UNSUPPORTED_MEDIA_TYPE)
    try:
        if request.content.is_eof():
            return await request.read()
        async with asyncio.timeout(limits.BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise Refused(Code.PAYLOAD_TOO_LARGE) from None
    except TimeoutError:
        raise Refused(Code.REQUEST_TIMEOUT) from None
    except web.RequestPayloadError:
        raise BadJson("the body is not encoded as its headers say") from None


async def read_json(request: web.Request) -> Any:
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refused(Code.UNSUPPORTED_MEDIA_TYPE)
    try:
        return orjson.loads((await read_body(request)).removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise BadJson(str(error)) from None


def query_of(request: web.Request, repeatable: Collection[str]) -> dict[str, Any]:
    """The query's parameters. A `repeatable` one is a list. Repeating another is refused, as a value would be lost."""
    given = {name: request.query.getall(name) for name in request.query}
    for name, values in given.items():
        if len(values) > 1 and name not in repeatable:
            raise HttpError(400, f"{name[:64]}: must be given once")
    return {name: values if name in repeatable else values[0] for name, values in given.items()}
