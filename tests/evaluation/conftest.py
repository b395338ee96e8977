import pytest
import yaml

from tests.audit.support import cli
from tests.hubs.conftest import hub, start_hub  # noqa: F401


@pytest.fixture
def evaluate(tmp_path):
    """`await evaluate(server, config, *flags)` runs the command with `--json`. Give None for no log."""

    async def run(where, config, *flags):
        (file := tmp_path / "new.yaml").write_text(yaml.safe_dump(config))
        return await cli(where, "eval", "--config", file, "--json", *flags)

    return run
