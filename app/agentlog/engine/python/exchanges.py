"""An HTTP request and its response as they go on the record, with no credential in them."""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import httpx2
import orjson

from agentlog.catalog.agents import Api
from agentlog.engine.python.credentials import IN_QUERY, REDACTED, without_credential_fields
from agentlog.log.events import Json
from agentlog.log.events.runs import Usage
from agentlog.outbound.calls import CallFailed, estimate_tokens
from agentlog.outbound.decoding import Completion
from agentlog.outbound.protocols import PROTOCOLS

ModelApi = Api | Literal["embeddings"]
_MODEL_PATHS: dict[str, ModelApi] = {
    "completions": "chat_completions",
    "responses": "responses",
    "messages": "messages",
    "embeddings": "embeddings",
}
_CREDENTIAL_HEADER = re.compile(r"(?i)auth|token|(?<!idempotency-)key|secret|cookie|session")
_TRANSFER_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection")
# Frameworks make these up for each run, or choose them by the address. None changes what a model is asked.
_DELIVERY_FIELDS = ("prompt_cache_key", "store", "stream_options", "metadata")


def json_body(request: httpx2.Request) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(request.content)
    return None


def model_api(request: httpx2.Request, body: Any) -> ModelApi | None:
    """The protocol, if this is a call to a model."""
    if not (request.method == "POST" and isinstance(body, dict) and "model" in body):
        return None
    # Other services also have a field `model`, and paths such as `/messages`.
    has_input = any(name in body for name in ("messages", "input", "prompt"))
    return _MODEL_PATHS.get(request.url.path.rpartition("/")[2]) if has_input else None


def is_write(request: httpx2.Request, body: Any) -> bool:
    """A model call may be repeated, unless the provider runs tools for it, or the model is an agentlog server."""
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return False
    if not model_api(request, body):
        return True
    tools = body.get("tools") if isinstance(body.get("tools"), list) else []
    is_hosted = any(not isinstance(t, dict) or t.get("type") not in (None, "function", "custom") for t in tools)
    is_hosted |= "web_search_options" in body or any(map(body.get, ("mcp_servers", "conversation", "prompt")))
    key = request.headers.get("Authorization", "")
    return is_hosted or ":" in key or key.startswith("Basic ")  # our keys are `AppID:AppSecret`


class DecodedReply(NamedTuple):
    usage: Usage
    completion: Completion | None = None  # unless it ended early, or with an error
    finish_reason: str | None = None


def read_reply(api: ModelApi, request: httpx2.Request, body: bytes) -> DecodedReply:
    """A stream has no usage unless its request asks for it, and budgets must hold all the same: it is estimated."""
    estimate = Usage(prompt_tokens=estimate_tokens(request.content.decode()), completion_tokens=0, estimated=True)
    if api == "embeddings":
        with suppress(orjson.JSONDecodeError):
            match orjson.loads(body):
                case {"usage": {"prompt_tokens": int(tokens)} | {"total_tokens": int(tokens)}} if 0 <= tokens < 2**31:
                    return DecodedReply(Usage(prompt_tokens=int(tokens), completion_tokens=0))
        return DecodedReply(estimate)
    decoder, completion = PROTOCOLS[api].Decoder(), None
    with suppress(CallFailed):
        decoder.feed(body)
        completion = decoder.end()
    if completion:
        said = [completion.message.text, *(call.arguments for call in completion.message.calls)]
        estimate["completion_tokens"] = estimate_tokens("".join(said))
    return DecodedReply(decoder.usage or estimate, completion, decoder.finish_reason)


class Redactor:
    """Takes out the values of a request's own credentials, wherever they recur, and of fields named like one."""

    def __init__(self, request: httpx2.Request) -> None:
        headers = (value for name, value in request.headers.items() if _CREDENTIAL_HEADER.search(name))
        values = [*(value.rpartition(" ")[2] for value in headers), request.url.password]
        values += [found[2] for found in IN_QUERY.finditer(request.url.query.decode())]
        values += [cookie.partition("=")[2] for cookie in request.headers.get("Cookie", "").split(";")]
        self._values = [value for value in values if len(value) >= 8]

    def text(self, text: str, *, is_model: bool = False) -> str:
        """A model's traffic keeps its fields, since `token` is an ordinary word there."""
        for value in self._values:
            text = text.replace(value, REDACTED)
        return text if is_model else without_credential_fields(text)


def address_of(request: httpx2.Request, redactor: Redactor) -> str:
    return redactor.text(str(request.url.copy_with(username=None, password=None)))


def recorded_request(request: httpx2.Request, redactor: Redactor, api: ModelApi | None) -> Json:
    """Its headers are left out: they hold credentials, and libraries put counters and versions in them.

    So is how a model's request is delivered, which may differ in a replay: see `take_delivery`.
    """
    asks: Json = {"api": api} if api else {"method": request.method, "url": address_of(request, redactor)}
    content = request.content
    if boundary := re.search(r"boundary=(\S+)", request.headers.get("Content-Type", "")):
        content = content.replace(boundary[1].encode(), b"boundary")  # it is random
    if content:
        try:
            asks["text"] = redactor.text(content.decode(), is_model=api is not None)
            asks["json"] = orjson.loads(asks["text"])
            del asks["text"]
        except UnicodeError:
            asks["base64"] = b64encode(content).decode()
        except orjson.JSONDecodeError:
            pass
    return asks


def take_delivery(asks: Json, request: httpx2.Request, redactor: Redactor) -> Json:
    """Of a call to a model: its address, and the fields that this takes out of the recorded request."""
    fields = {name: asks["json"].pop(name) for name in _DELIVERY_FIELDS if name in asks["json"]}
    return {"url": address_of(request, redactor), **fields}


def passed_headers(response: httpx2.Response) -> list[tuple[str, str]]:
    """The body is passed on decoded, so those that describe its transfer would be wrong."""
    return [(name, value) for name, value in response.headers.multi_items() if name not in _TRANSFER_HEADERS]


def recorded_response(
    response: httpx2.Response, body: bytes, redactor: Redactor, *, is_model: bool
) -> tuple[str, Json]:
    """The `text` and `data` of the step."""
    headers = [[name, redactor.text(value)] for name, value in passed_headers(response)]
    data: Json = {
        "status": response.status_code,
        "headers": [h for h in headers if not _CREDENTIAL_HEADER.search(h[0])],
    }
    try:
        whole = body.decode()
    except UnicodeError:
        return b64encode(body).decode(), data | {"base64": True}
    text = redactor.text(whole, is_model=is_model)
    return text, data if text == whole else data | {"redacted": True}


def restored_response(text: str, data: Json | None) -> httpx2.Response:
    """With no `data`, a fork was given the body as text."""
    data = data or {"status": 200, "headers": [["content-type", "application/json"]]}
    body = b64decode(text) if data.get("base64") else text.encode()
    return httpx2.Response(data["status"], headers=list(map(tuple, data["headers"])), content=body)
