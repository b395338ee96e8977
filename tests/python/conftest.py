import itertools
import sys
import textwrap
from types import SimpleNamespace

import pytest
import yaml

from agentlog.catalog import functions
from agentlog.engine.python.http import _Recorder
from tests.hubs.conftest import hub, no_wait_before_a_retry, start_hub  # noqa: F401
from tests.support.servers import offering

_numbers = itertools.count()
PRELUDE = "import asyncio\nimport agentlog\nfrom agentlog import step\n\ncalls = []\n"


@pytest.fixture(autouse=True)
def fresh_code(monkeypatch):
    monkeypatch.setattr(functions, "_loaded", {})
    monkeypatch.setattr(functions, "_sources", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("agentlog.engine.python.order.SLACK_SECONDS", 0.5)


@pytest.fixture(autouse=True)
async def closed_clients(monkeypatch):
    """Users' modules keep their clients open, and a later test would be blamed for the sockets."""
    opened, start = [], _Recorder.__init__

    def noted(recorder, *arguments):
        opened.append(recorder)
        start(recorder, *arguments)

    monkeypatch.setattr(_Recorder, "__init__", noted)
    yield
    for recorder in opened:
        await recorder.aclose()


@pytest.fixture
def code(tmp_path):
    """Writes a module whose `handle` is the agent `bot`, and a config beside it: `code(source, *other agents)`."""
    sys.path.insert(0, str(tmp_path))

    def write(source, *others, bot=None, make=offering, **sections):
        name = f"agent_{next(_numbers)}"
        (tmp_path / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source))
        config = make(
            {"name": "bot", "kind": "python", "function": f"{name}:handle", **(bot or {})}, *others, **sections
        )
        text = yaml.safe_dump(config).replace("MODULE", name)
        (file := tmp_path / f"{name}.yaml").write_text(text)
        return SimpleNamespace(config=yaml.safe_load(text), file=file, module=lambda: sys.modules[name])

    return write
