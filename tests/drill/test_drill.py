"""The short drill. Its long form is `tools/drill --kills 1000`."""

import subprocess
import sys

import pytest

from tests.support.programs import need
from tests.support.servers import ROOT, environment
from tools.drills.bugs import BUGS
from tools.drills.evidence import Promise
from tools.postgres import PROGRAMS


def drill(*flags):
    command = [sys.executable, "-m", "tools.drills", *flags]
    done = subprocess.run(command, env=environment(), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line.split(maxsplit=1) for line in done.stdout.splitlines()]


def assert_held_despite(lines, *happenings):
    assert [name for verdict, name in lines if verdict == "held"] == list(Promise)
    counts = {name: count for count, name in lines}
    assert all(counts.get(name, "0") != "0" for name in ("kills", "recoveries", "writes", *happenings)), counts


def test_one_server_keeps_its_promises_under_kills():
    assert_held_despite(drill("--kills", "12"), "resumptions", "ended COMPLETED")


def test_three_nodes_keep_them_under_kills_pauses_and_a_database_crash():
    need("pg_ctl", PROGRAMS)
    assert_held_despite(drill("--nodes", "3", "--kills", "6"), "pauses past the lease", "database crashes")


@pytest.mark.timeout(600)
def test_the_checker_catches_every_planted_bug():
    need("pg_ctl", PROGRAMS)
    lines = drill("--plant", "all", "--kills", "2", "--patience", "3")
    assert [(verdict, rest.split()[0]) for verdict, rest in lines] == [("caught", name) for name in BUGS]
