"""The web console."""

from app.web.service import Route, Service


async def routes(service: Service) -> list[Route]:
    return []
