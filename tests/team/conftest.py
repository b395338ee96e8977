import pytest

from tests.team.support import Api, team


@pytest.fixture
async def start(serve):
    """A server in open mode with these agents, and a client of it."""

    async def start(*agents, settings=None, **sections):
        return Api(await serve(team(*agents, **sections), **settings or {}))

    return start
