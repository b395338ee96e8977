"""Routes for whoever runs the server."""

from aiohttp import web

from app.web.service import Route, Service
from app.web.wire import json_response


async def routes(service: Service, others: list[Route]) -> list[Route]:
    async def livez(request: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    return [Route("GET", "/livez", livez, "public", summary="Whether the process is up")]
