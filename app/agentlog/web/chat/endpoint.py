"""`GET /v1/models` and `POST /v1/chat/completions`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from agentlog import limits
from agentlog.catalog.entries import App
from agentlog.catalog.state import Offer
from agentlog.errors import Code, Refused
from agentlog.log.events import Json
from agentlog.web import sse
from agentlog.web.chat.completion import CompletionFeed
from agentlog.web.chat.errors import BadParameter, error_body, error_response, refusal_response
from agentlog.web.chat.matching import Matcher
from agentlog.web.chat.request import parse_request
from agentlog.web.service import Route, Service
from agentlog.web.wire import JSON_HEADERS, json_response, read_json


def routes(service: Service) -> list[Route]:
    chat, route = ChatEndpoint(service), partial(Route, auth="partner", refusal=refusal_response)
    return [
        route("GET", "/v1/models", chat.models, summary="List agents and teams, as OpenAI lists models"),
        route("GET", "/v1/models/{name}", chat.model, summary="Show an agent or a team, as OpenAI shows a model"),
        route("POST", "/v1/chat/completions", chat.complete, summary="Call an agent or a team as an OpenAI model"),
    ]


class ChatEndpoint:
    def __init__(self, service: Service) -> None:
        self._runtime, self._streams = service.runtime, service.streams

    async def models(self, request: web.Request, app: App) -> web.Response:
        offers = self._runtime.catalog.offers(app).values()
        return json_response({"object": "list", "data": [_as_model(offer) for offer in offers if not offer.drifted]})

    async def model(self, request: web.Request, app: App) -> web.Response:
        return json_response(_as_model(self._offer(app, request.match_info["name"])))

    async def complete(self, request: web.Request, app: App) -> web.StreamResponse:
        runtime, allowed = self._runtime, self._runtime.catalog.still_allowed(app)
        body = await read_json(request)
        if not allowed():  # the app was revoked while its body was on the way
            raise Refused(Code.INVALID_CREDENTIALS)
        chat = parse_request(body)
        offer = self._offer(app, chat.model)
        is_retry = request.headers.get("x-stainless-retry-count", "0") not in ("", "0")
        try:
            admitted = await Matcher(runtime, app, offer, chat).admit(body, _request_key(request), is_retry=is_retry)
        except Refused as refusal:
            if refusal.code != Code.MCP_AUTHORIZATION_REQUIRED:
                raise
            about = {"authorizationRequirements": runtime.hubs.requirements(app, offer.setup.hubs)}
            return error_response(error_body(refusal.code, agentlog=about), {})
        run_id = admitted.run_id
        if not admitted.fresh and self._streams.listeners[run_id] >= limits.RETRY_LISTENERS:
            raise Refused(Code.REQUEST_IN_PROGRESS)
        live = chat.stream and admitted.fresh and _text_is_final(offer)
        feed = CompletionFeed(runtime, app, chat, admitted.start, live=live)
        feed.take(admitted.events)
        headers = {"x-request-id": run_id} | ({"agentlog-ignored": ", ".join(chat.ignored)} if chat.ignored else {})
        if chat.stream:
            return await self._stream(request, feed, allowed, headers)
        await self._streams.wait(run_id, feed, allowed)
        if "error" in (whole := feed.whole()):
            return error_response(whole, headers)
        return await self._streams.whole(request, feed.record, sse.encode(whole), 200, JSON_HEADERS | headers)

    async def _stream(
        self, request: web.Request, feed: CompletionFeed, allowed: Callable[[], bool], headers: dict[str, str]
    ) -> web.StreamResponse:
        """The headers wait for the first text, or a heartbeat: once a client has them, it retries no more."""
        if not feed.done:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._runtime.config.server.heartbeat_seconds):
                    await self._streams.wait(feed.record.id, feed, allowed)
        if feed.is_over and feed.record.status != "completed":
            return error_response(feed.whole(), headers)
        first = feed.open()
        response = await self._streams.respond(request, feed.record.id, feed, first, allowed, sse.HEADERS | headers)
        if not feed.done:  # the store failed, and clients take a stream that merely ends for a whole answer
            with suppress(ConnectionError):
                await response.write(feed.interruption())
        return response

    def _offer(self, app: App, name: str) -> Offer:
        catalog = self._runtime.catalog
        if (callee := catalog.named.get(name)) and (offer := catalog.offers(app).get(callee.id)):
            return offer
        self._runtime.refusals.note(None, "partner", Code.AGENT_NOT_AVAILABLE, app.id)
        raise BadParameter("model", "names no agent or team that this application may call", Code.AGENT_NOT_AVAILABLE)


def _as_model(offer: Offer) -> Json:
    name, description = offer.display.name, offer.display.description
    return {"id": name, "object": "model", "created": 0, "owned_by": "agentlog", "description": description}


def _text_is_final(offer: Offer) -> bool:
    """Whether text is the answer as soon as it is written. A reply may yet call a tool, or fail its schema."""
    return not (offer.setup.has_tools or any(agent.output_schema for agent in offer.setup.agents))


def _request_key(request: web.Request) -> str | None:
    key = request.headers.get("Idempotency-Key", "").strip()
    if not (key.isascii() and len(key) <= limits.IDEMPOTENCY_KEY_BYTES):
        raise BadParameter("Idempotency-Key", f"must be ASCII, of at most {limits.IDEMPOTENCY_KEY_BYTES} bytes")
    return key or None
