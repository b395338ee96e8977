"""Liveness, readiness, metrics and the OpenAPI document."""

from functools import cache

import orjson
from aiohttp import web

from agentlog.web.metrics import Metrics
from agentlog.web.openapi import openapi_document
from agentlog.web.service import Route, Service
from agentlog.web.tokens import Caller, Role
from agentlog.web.wire import json_response


def routes(service: Service, others: list[Route]) -> list[Route]:
    measured = Metrics(service)

    @cache
    def document() -> bytes:
        return orjson.dumps(openapi_document(others + own))

    async def livez(request: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def readyz(request: web.Request) -> web.Response:
        if await service.runtime.is_ready():
            return json_response({"status": "ok"})
        return json_response({"status": "unavailable"}, 503, {"Retry-After": "1"})

    async def openapi(request: web.Request, caller: Caller) -> web.Response:
        return json_response(document())

    async def metrics(request: web.Request, caller: Caller) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=await measured.text(), headers=headers)

    own = [
        Route("GET", "/livez", livez, "public", summary="Whether the process is up"),
        Route("GET", "/readyz", readyz, "public", summary="Whether this node takes new runs"),
        Route("GET", "/openapi.json", openapi, "team", Role.readonly, "This document"),
        Route("GET", "/metrics", metrics, "team", Role.readonly, "Metrics for Prometheus"),
    ]
    return own
