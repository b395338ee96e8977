"""docs/partners.md tells the truth."""

import asyncio
import re
import shlex
import sys

import orjson
import pytest

from agentlog.errors import Code
from tests.clients.drivers import APP, HERE, SECRET, node
from tests.clients.pages import examples, page
from tests.clients.test_matrix import ROWS
from tests.support.programs import need
from tests.support.servers import agentlog, environment, location_flags, offering

GUIDE = "partners.md"
EXAMPLES = [(kind, n) for kind in ("bash", "python", "typescript") for n in range(len(examples(GUIDE, kind)))]


@pytest.fixture
async def credentials(serve):
    server = await serve(offering({"name": "alpha", "message_template": "alpha received: {msg}"}))
    return {"AGENTLOG_URL": server.url, "AGENTLOG_APP_ID": APP, "AGENTLOG_APP_SECRET": SECRET}


@pytest.mark.parametrize(("language", "number"), EXAMPLES)
async def test_each_example_gets_its_answer(credentials, tmp_path, language, number):
    if language == "bash":
        need("curl")
        command, folder = [need("bash"), "-e", "-c"], tmp_path
    elif language == "python":
        command, folder = [sys.executable, "-c"], tmp_path
    else:
        command, folder = [node(), "--input-type=module-typescript", "-e"], HERE
    process = await asyncio.create_subprocess_exec(
        *command, examples(GUIDE, language)[number], cwd=folder, env=environment(**credentials), stdout=-1
    )
    output, _ = await process.communicate()
    assert process.returncode == 0
    assert b"alpha received: Hello" in output


async def test_the_command_line_gets_its_answer_and_keeps_the_receipt(credentials, location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (line,) = examples(GUIDE, "sh")
    status, output, _ = await agentlog(*shlex.split(line)[1:], env=credentials)
    assert (status, output) == (0, "alpha received: Hello\n")
    receipt = orjson.loads((tmp_path / "receipt.json").read_bytes())
    (tmp_path / "other.json").write_bytes(orjson.dumps(receipt | {"hash": "0" * 64}))
    for name, verdict in ("receipt.json", 0), ("other.json", 1):
        assert (await agentlog("verify", "--receipt", name, *location_flags(location)))[0] == verdict


def test_the_error_tables_are_the_catalogue():
    rows = re.findall(r"^\| `([A-Z_]+)` \|(?: (\d{3}) \|)?", page(GUIDE).partition("\n## Errors")[2], re.MULTILINE)
    assert sorted(rows) == sorted((code.value, str(code.http_status or "")) for code in Code)


def test_the_matrix_is_the_one_that_is_tested():
    assert "--- |\n" + "\n".join(map(str, ROWS)) + "\n\n" in page(GUIDE)
