"""The route table. Building it starts nothing."""

from aiohttp import web

from agentlog.web import admin, authorization, console, evidence, monitoring, team, usage
from agentlog.web.mcp import endpoint
from agentlog.web.service import Route, Service
from agentlog.web.wire import json_response


def all_routes(service: Service) -> list[Route]:
    routes = []
    for area in (endpoint, authorization, team, evidence, usage, admin, console):
        routes += area.routes(service)
    return routes + monitoring.routes(service, routes)


async def not_found(request: web.Request) -> web.Response:
    return json_response({"error": "not found"}, 404)
