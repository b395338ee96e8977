"""`agentlog.http_client`: a client whose requests are steps of the journal, for any framework that takes one."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import unquote_to_bytes

import httpx2

from agentlog import limits
from agentlog.engine.python import exchanges
from agentlog.engine.python.functions import recorded_failure, workflow_to_record
from agentlog.engine.python.workflow import Enclosing, Workflow, enclosing_step
from agentlog.engine.steps import Outcome, Step
from agentlog.log.events import Json
from agentlog.log.events.runs import Usage
from agentlog.outbound.calls import CallFailed, Listener, Reply

_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.UnsupportedProtocol)
_TOOL_CALL = re.compile(
    rb'"tool_calls"\s*:\s*\[\s*\{|"(?:tool_use|function_call|custom_tool_call)"\s*[,}]|"function_call"\s*:\s*\{'
)
_CONNECTION_OPTIONS = ("verify", "cert", "proxy", "limits", "http2", "trust_env", "transport", "mounts")


def http_client(**options: Any) -> httpx2.AsyncClient:
    """An `httpx2.AsyncClient`, with any of its options. Outside agentlog it records nothing."""
    network = httpx2.AsyncClient(**{name: options.pop(name) for name in _CONNECTION_OPTIONS if name in options})
    options.setdefault("timeout", 600)
    return httpx2.AsyncClient(transport=_Recorder(network), trust_env=False, **options)


class _Recorder(httpx2.AsyncBaseTransport):
    def __init__(self, network: httpx2.AsyncClient) -> None:
        self._network = network

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        exchange = _Exchange(self._network, request)
        if workflow := workflow_to_record(f"{request.method} {request.url.host}", writes=exchange.writes):
            return await exchange.as_step(workflow)
        return await exchange.unrecorded(enclosing_step.get())

    async def aclose(self) -> None:
        await self._network.aclose()


class _Exchange(httpx2.AsyncByteStream):
    """One request. While its step is under way, it is also the body of the response that the code is reading."""

    def __init__(self, network: httpx2.AsyncClient, request: httpx2.Request) -> None:
        body = exchanges.json_body(request)
        self._network, self._request = network, request
        self._api, self.writes = exchanges.model_api(request, body), exchanges.is_write(request, body)
        self._redactor = exchanges.Redactor(request)
        self._model = self._redactor.text(str(body["model"]), is_model=True)[:100] if self._api else ""
        self._body = bytearray()
        self._passed = 0  # how much of the body the code may read so far
        self._response: httpx2.Response | None = None
        self._progress = asyncio.Event()
        self._outcome: asyncio.Future[Outcome]
        self._failure: Callable[[], Json]

    async def unrecorded(self, enclosing: Enclosing | None) -> httpx2.Response:
        """A write that is lost makes the outcome of the step around it unknown, whatever that step then does."""
        send = partial(self._network.send, self._request, stream=True)
        if self._api and enclosing and enclosing.meter:
            metered = _Metered(self._api, self._request)
            metered.end = await enclosing.meter.begin(self._model, metered.usage)
            sending = metered.watch(send())
        else:
            sending = send()
        lost = "its answer did not arrive"
        try:
            response = await sending
            if enclosing and self.writes:
                await response.aread()
                lost = f"it was answered with HTTP {response.status_code}" if response.is_server_error else ""
                return httpx2.Response(
                    response.status_code, headers=exchanges.passed_headers(response), content=response.content
                )
            return response
        except _NOT_SENT:
            lost = ""
            raise
        finally:
            if enclosing and self.writes and lost:
                enclosing.lost = f"{self._request.method} {self._request.url.host} was sent, and {lost}"

    async def as_step(self, workflow: Workflow) -> httpx2.Response:
        redactor, is_model = self._redactor, self._api is not None

        async def act(body: Json, listener: Listener) -> Reply:
            response = await self._fetch()
            reply = self._recorded(self._body, delivery)
            return self._checked(reply) if is_model and response.is_success else reply

        if len(self._request.content) > limits.HTTP_STEP_BYTES:
            raise ValueError(f"a recorded request has at most {limits.HTTP_STEP_BYTES} bytes")
        asks = exchanges.recorded_request(self._request, redactor, self._api)
        delivery = exchanges.take_delivery(asks, self._request, redactor) if is_model else {}
        step = Step("", "model" if is_model else "request", asks, act, workflow.run.setup.timeout, writes=self.writes)
        if is_model:
            step.billed = self._model, workflow.agent.price
            step.is_extended = self._api != "embeddings"
        self._failure = partial(recorded_failure, workflow, step)
        self._outcome = asyncio.ensure_future(workflow.take(step.kind, step, self._sent))
        self._outcome.add_done_callback(lambda _: self._progress.set())
        try:
            await self._progress.wait()
        except asyncio.CancelledError:
            self._outcome.cancel()
            raise
        if self._response is None:
            self._response = self._restored()
            if not self._response.is_error and "redacted" in (self._outcome.result().data or {}):
                workflow.was_given_redacted = True
        elif not self._passed:
            outcome = self._settled()
            if self._response.is_error:  # it may quote the key, and libraries put it into their exceptions
                self._body[:] = exchanges.restored_response(outcome.text, outcome.data).content
        return httpx2.Response(
            self._response.status_code, headers=exchanges.passed_headers(self._response), stream=self
        )

    def _sent(self) -> bytes:
        request = self._request
        return unquote_to_bytes(
            b" ".join([request.url.raw_path, *(value for _, value in request.headers.raw), request.content])
        )

    def _restored(self) -> httpx2.Response:
        """From the record. A stream that broke breaks there again: libraries retry only before its start."""
        outcome = self._outcome.result()
        failure = self._failure() if outcome.error is not None else {"data": {}}
        if passed := failure["data"].get("streamed"):
            response = exchanges.restored_response(failure["text"], failure["data"])
            self._passed = passed
        else:
            response = exchanges.restored_response(self._settled().text, outcome.data)
        self._body[:] = response.content
        return response

    def _recorded(self, body: bytearray, more: Json) -> Reply:
        """`streamed` is how many of its bytes the code could read before its end."""
        assert self._response
        text, data = exchanges.recorded_response(self._response, bytes(body), self._redactor, is_model=bool(self._api))
        if self._passed:
            passed = self._redactor.text(body[: self._passed].decode(errors="replace"), is_model=True)
            data["streamed"] = len(passed.encode())
        return Reply(text, data | more)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        given = 0
        try:
            while given < self._passed or not self._outcome.done():
                self._progress.clear()
                if given < self._passed:
                    start, given = given, self._passed
                    yield bytes(self._body[start:given])
                else:
                    await self._progress.wait()
        except asyncio.CancelledError:
            self._outcome.cancel()
            raise
        self._settled()
        yield bytes(self._body[given:])

    def _settled(self) -> Outcome:
        """Raises what the library would have, so that a framework handles a recorded failure as it did the live one."""
        outcome = self._outcome.result()
        if outcome.error is None:
            return outcome
        kind = getattr(httpx2, self._failure()["data"].get("error", "ReadTimeout"), None)
        known = kind if isinstance(kind, type) and issubclass(kind, httpx2.RequestError) else httpx2.ReadError
        raise known(outcome.error, request=self._request)

    async def _fetch(self) -> httpx2.Response:
        """Read the whole response. A model's text is passed on as it arrives, up to its first tool call."""
        try:
            response = self._response = await self._network.send(self._request, stream=True)
            passing = bool(self._api and _is_stream(response) and response.is_success and not self.writes)
            try:
                async for chunk in response.aiter_bytes():
                    self._body += chunk
                    if len(self._body) > limits.HTTP_STEP_BYTES:
                        raise httpx2.ReadError(f"a recorded response has at most {limits.HTTP_STEP_BYTES} bytes")
                    passing = passing and self._pass_on_text()
            finally:
                await response.aclose()
        except httpx2.RequestError as error:
            name = type(error).__name__
            detail, data = self._redactor.text(f"{name}: {error}"), {"error": name}
            reply = self._recorded(self._body[: self._passed], data) if self._passed else Reply("", data)
            raise CallFailed(detail, unknown=not isinstance(error, _NOT_SENT), reply=reply) from None
        if self.writes and response.is_server_error:
            raise CallFailed(f"it was answered with HTTP {response.status_code}", unknown=True)
        return response

    def _pass_on_text(self) -> bool:
        """Let the code read the events that are whole, but for the latest, which may be the last. False at a call."""
        latest = max(self._body.rfind(end, self._passed) for end in (b"\n\n", b"\r\n\r\n"))
        if latest > self._passed:
            if _TOOL_CALL.search(self._body, self._passed, latest):
                return False
            self._passed = latest  # an event is dispatched only at its blank line, which is held back
            self._progress.set()
        return True

    def _checked(self, reply: Reply) -> Reply:
        """Count a model's usage, and keep from the code any tool call that the model did not finish."""
        assert self._api and self._response
        reply.usage, completion, finish_reason = exchanges.read_reply(self._api, self._request, bytes(self._body))
        if not (completion and completion.is_whole) and _TOOL_CALL.search(self._body):
            why = f"the model's reply was cut in a tool call ({finish_reason or 'its stream ended early'})"
        elif self.writes and not completion and _is_stream(self._response):
            why = "its stream ended early, or with an error"
        else:
            return reply
        reply.data = (reply.data or {}) | {"error": "RemoteProtocolError"}
        raise CallFailed(why, unknown=True, reply=reply)


class _Metered(httpx2.AsyncByteStream):
    """The body of a model's reply inside a step. It is passed on as it comes, and then read for its usage."""

    end: Callable[[], object]

    def __init__(self, api: exchanges.ModelApi, request: httpx2.Request) -> None:
        self._api, self._request, self._body = api, request, bytearray()
        self._response: httpx2.Response
        self._is_free = False

    async def watch(self, sending: Awaitable[httpx2.Response]) -> httpx2.Response:
        try:
            response = self._response = await sending
        except BaseException as error:
            self._is_free = isinstance(error, _NOT_SENT)
            self.end()
            raise
        self._is_free = not response.is_success
        return httpx2.Response(response.status_code, headers=exchanges.passed_headers(response), stream=self)

    def usage(self) -> Usage | None:
        return None if self._is_free else exchanges.read_reply(self._api, self._request, bytes(self._body)).usage

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            self._body += chunk
            yield chunk

    async def aclose(self) -> None:
        self.end()
        await self._response.aclose()


def _is_stream(response: httpx2.Response) -> bool:
    return "text/event-stream" in response.headers.get("Content-Type", "")
