import pytest

from agentlog.log.location import Location
from tests.outbound.conftest import providers  # noqa: F401


@pytest.fixture(autouse=True)
def location(tmp_path, monkeypatch):
    """The pages' commands use the default data folder."""
    monkeypatch.chdir(tmp_path)
    return Location(tmp_path / "agentlog-data")
