import pytest

from agentlog.log.location import Location


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Every test that takes this is part of the store's contract, and runs on both backends."""
    return Location(tmp_path / "data", request.getfixturevalue("database_url") if request.param == "postgres" else None)


@pytest.fixture
async def store(location):
    async with location.open(write=True) as store:
        yield store
