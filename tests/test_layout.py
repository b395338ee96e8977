"""What docs/architecture.md says of the layers, and that the docs' links lead somewhere."""

import re

from tests.support.servers import ROOT

LAYERS = re.findall(r"^\| `app/agentlog/(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def test_imports_point_down_and_only_the_log_holds_sql():
    assert len(LAYERS) == 10
    for depth, layer in enumerate(LAYERS):
        for file in (ROOT / "app/agentlog" / layer).rglob("*.py"):
            source = file.read_text()
            assert not set(re.findall(r"from agentlog\.(\w+)", source)) & set(LAYERS[:depth]), file
            assert layer == "log" or not re.search(r"\b(SELECT|INSERT INTO|DELETE FROM) ", source), file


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
