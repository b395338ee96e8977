"""What docs/architecture.md says of the layers, and that the docs' links lead somewhere."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support.servers import ROOT, environment

LAYERS = re.findall(r"^\| `app/agentlog/(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def test_imports_point_down_and_only_the_log_holds_sql():
    assert len(LAYERS) == 11
    for depth, layer in enumerate(LAYERS):
        for file in (ROOT / "app/agentlog" / layer).rglob("*.py"):
            source = file.read_text()
            assert not set(re.findall(r"from agentlog\.(\w+)", source)) & set(LAYERS[:depth]), file
            assert layer == "log" or not re.search(r"\b(SELECT|INSERT INTO|DELETE FROM) ", source), file


# All that `web` and `cli` may import from the engine: the values that operations take and give, and reads of the log.
ENGINE_VALUES = {"Admitted", "RunRequest", "SessionId", "STRATEGIES", "Submission"}
ENGINE_READS = {"agent_json", "health_by_name", "load_memory", "load_record", "load_quoted_turns"}
ENGINE_PARTS = {"admissions", "background", "driver", "engine", "eraser", "recovery", "signer"}
BEHIND_OPERATIONS = {"Eraser", "InUse", "cover", "export_lines", "find_runs", "sign_new_events", "start_fork"}


def test_handlers_and_commands_act_only_through_operations():
    for file in (*(ROOT / "app/agentlog/web").rglob("*.py"), *(ROOT / "app/agentlog/cli").rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Attribute):
                assert node.attr not in ENGINE_PARTS | BEHIND_OPERATIONS, (file, node.lineno)
            elif isinstance(node, ast.ImportFrom):
                names = {alias.name for alias in node.names}
                assert not names & BEHIND_OPERATIONS, (file, node.lineno)
                if node.module.startswith("agentlog.engine"):
                    assert names <= ENGINE_VALUES | ENGINE_READS, (file, node.lineno)
    for template in (ROOT / "app/agentlog/web").rglob("*.html"):
        assert ".engine" not in template.read_text(), template


@pytest.mark.parametrize("command", ["runs", "tail"])
def test_looking_at_the_log_imports_no_heavy_library(command, tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "agentlog", command, "--data-dir", tmp_path]
    imports = subprocess.run(line, capture_output=True, text=True, env=environment()).stderr
    loaded = set(re.findall(r"\| +(\w+)$", imports, re.MULTILINE))
    assert "aiosqlite" in loaded
    assert not loaded & {"aiohttp", "cryptography", "pydantic"}


def test_every_link_in_the_docs_has_its_file_and_its_heading():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}, (
                    page.name,
                    anchor,
                )
