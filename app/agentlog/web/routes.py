"""The route table. Building it starts nothing."""

from collections.abc import Iterator

from aiohttp import web

from agentlog.protocol import V1_PATH, V2_PATH
from agentlog.web import admin, authorization, console, evidence, monitoring, team, usage
from agentlog.web.chat import endpoint as chat
from agentlog.web.mcp import endpoint
from agentlog.web.mcp.auth import wrong_method
from agentlog.web.service import Route, Service
from agentlog.web.wire import json_response


def all_routes(service: Service) -> list[Route]:
    routes = []
    for area in (endpoint, chat, authorization, team, evidence, usage, admin, console):
        routes += area.routes(service)
    return routes + monitoring.routes(service, routes)


def spellings(route: Route, prefix: str) -> Iterator[tuple[str, str]]:
    """The methods and paths that reach a route. None is a redirect, which clients would not follow with their body."""
    if route.auth == "console":
        yield route.method, route.path
        if prefix:  # its links have the prefix, and must also work for a browser that does not come through the proxy
            yield route.method, prefix + route.path
    elif "{" in route.path:  # patterns are tried one by one, so one of them takes both spellings
        yield route.method, route.path + "{slash:/?}"
    else:
        yield route.method, route.path
        if route.method == "GET" and route.auth != "partner":  # the others may stream, or act
            yield "HEAD", route.path
        if not route.path.endswith("/"):
            yield route.method, route.path + "/"


async def no_route(request: web.Request) -> web.Response:
    if request.path.removesuffix("/") in (V1_PATH, V2_PATH):
        return await wrong_method(request)
    allowed: set[str] = set()
    for resource in request.app.router.resources():
        match, methods = await resource.resolve(request)
        if match is None:  # only this handler's own resource takes every method
            allowed |= methods
    if allowed:
        return json_response({"error": "method not allowed"}, 405, {"Allow": ", ".join(sorted(allowed))})
    return json_response({"error": "not found"}, 404)
