"""The walk-throughs in the docs, command by command."""

import re
import shlex
from pathlib import Path

import pytest

from agentlog.audit import checkpoints
from agentlog.log.location import Location
from tests.audit.support import cli
from tests.support.servers import ROOT, agentlog

RUN_ID = r"\b[0-9a-f]{12}\b"


def shape(line):
    """A line without what differs from one run to the next: ids, times, bars and counts of events."""
    line = re.sub(r"[━·]{8,}|\d{4}-\d\d-\d\d [\d:]+|[\d.]+ m?s\b|(?<=checkpoint )\d+|\d+(?= events)", "#", line)
    return " ".join(re.sub(RUN_ID, "#", line).split())


async def walk_through(page):
    """Write each file that the page shows, run each command, and find the lines under it in its output."""
    ids, count = {}, 0
    for kind, block in re.findall(r"```(yaml|console)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S):
        if kind == "yaml":
            Path(block.split()[1]).write_text(block)
            continue
        for command, *expected in (part.splitlines() for part in block.split("$ agentlog ")[1:]):
            command, _, file = re.sub(RUN_ID, lambda shown: ids[shown[0]], command).partition(" > ")
            arguments = shlex.split(command)
            # These two take over signals, which only a process's main thread can.
            status, out, err = await (
                agentlog(*arguments) if arguments[0] in ("run", "call") else cli(None, *arguments)
            )
            is_no = re.search(r"diverged|differs|· 1 (failed|answer_changed)\n", out)
            assert status == bool(is_no), (command, out, err)
            if file:
                Path(file).write_text(out)
            lines = iter(out.splitlines())
            for shown in (line for line in expected if line != "..."):
                found = next((line for line in lines if shape(line) == shape(shown)), None)
                assert found is not None, f"{command}: no line like\n{shown}\nin\n{out}"
                for example, real in zip(re.findall(RUN_ID, shown), re.findall(RUN_ID, found), strict=True):
                    ids.setdefault(example, real)
            count += 1
    return count


@pytest.fixture
def location(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Location(tmp_path / "agentlog-data")


async def test_debugging_a_bad_answer(location):
    assert await walk_through("debugging.md") > 10


async def test_answering_an_auditor(serve, monkeypatch):
    monkeypatch.setattr(checkpoints, "INTERVAL", 0.05)
    await serve(demo=True)
    assert await walk_through("audit.md") > 10
