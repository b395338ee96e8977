"""The route table."""

from aiohttp import web

from agentlog.web import admin, authorization, console, evidence, operations, team
from agentlog.web.mcp import endpoint
from agentlog.web.service import Route, Service
from agentlog.web.wire import json_response


async def all_routes(service: Service) -> list[Route]:
    routes = []
    for area in (endpoint, authorization, team, evidence, admin, console):
        routes += await area.routes(service)
    return routes + await operations.routes(service, routes)


async def not_found(request: web.Request) -> web.Response:
    return json_response({"error": "not found"}, 404)
