"""The route table."""

from aiohttp import web

from app.web import admin, authorization, console, evidence, operations, team
from app.web.mcp import endpoint
from app.web.service import Route, Service
from app.web.wire import json_response


async def all_routes(service: Service) -> list[Route]:
    routes = []
    for area in (endpoint, authorization, team, evidence, admin, console):
        routes += await area.routes(service)
    return routes + await operations.routes(service, routes)


async def not_found(request: web.Request) -> web.Response:
    return json_response({"error": "not found"}, 404)
