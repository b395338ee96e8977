import pytest

from tests.support.admin import TOKENS
from tests.upgrade import old_stores
from tests.upgrade.stand_ins import HISTORY, standing_in


@pytest.fixture
def old_clock(monkeypatch):
    old_stores.turn_back_the_clock(monkeypatch)


@pytest.fixture(params=["sqlite", "postgres"])
async def old_store(request, tmp_path, monkeypatch, location, old_clock):
    """The location of a copy of the released store."""
    if request.param == "sqlite":
        monkeypatch.delenv("AGENTLOG_KEY", raising=False)  # with --postgres, it is the key of the test's `location`
        return old_stores.sqlite_store(tmp_path / "old")
    url = request.getfixturevalue("database_url")
    monkeypatch.setenv("AGENTLOG_KEY", old_stores.KEY)
    return await old_stores.postgres_store(tmp_path / "old", url)


@pytest.fixture
async def stand_ins():
    async with standing_in() as stand_ins:
        HISTORY.write_bytes((old_stores.FOLDER / "history.jsonl").read_bytes())
        yield stand_ins


@pytest.fixture
def serve_old(old_store, stand_ins, serve):
    """Starts a server in this process on the released store, with its config and history file: `await serve_old()`."""
    return lambda: serve(old_stores.CONFIG, location=old_store, tokens=TOKENS, history=HISTORY)
