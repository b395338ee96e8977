"""The short drill. docs/drill.md has the long forms."""

import subprocess
import sys

import click
import pytest

from tests.support.programs import need
from tests.support.servers import ROOT, environment
from tools.drills.command import RELEASE
from tools.drills.disk import Disk
from tools.drills.evidence import Promise
from tools.postgres import PROGRAMS

pytestmark = pytest.mark.timeout(400)


def drill(*flags):
    command = [sys.executable, "-m", "tools.drills", *flags]
    done = subprocess.run(command, env=environment(), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line.split(maxsplit=1) for line in done.stdout.splitlines()]


def assert_held_despite(lines, *happenings):
    assert [name for verdict, name in lines if verdict == "held"] == list(Promise)
    counts = {name: count for count, name in lines}
    always = ("kills", "key rotations", "erasures", "recoveries", "writes", "ended COMPLETED")
    assert all(counts.get(name, "0") != "0" for name in (*always, *happenings)), counts


def test_one_server_keeps_its_promises_under_kills_and_through_an_upgrade():
    """A shallow clone lacks the release, and does without the upgrade."""
    has_release = not subprocess.run([need("git"), "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True).returncode
    lines = drill("--kills", "5", *["--upgrade"] * has_release)
    assert_held_despite(lines, "resumptions", *["upgrades"] * has_release)


def why_no_power_cuts(folder):
    try:
        with Disk(folder / "disk"):
            return None
    except click.ClickException as error:
        return error.message


def test_three_nodes_keep_them_under_kills_a_pause_and_a_database_crash(tmp_path):
    """The crash is also a power cut, on a machine that allows those."""
    need("pg_ctl", PROGRAMS)
    cuts_power = not why_no_power_cuts(tmp_path)
    lines = drill("--nodes", "3", "--kills", "3", *["--power-cuts"] * cuts_power)
    assert_held_despite(lines, "pauses past the lease", "database crashes", *["power cuts"] * cuts_power)


def test_a_power_cut_shows_commits_that_were_not_flushed(tmp_path):
    if reason := why_no_power_cuts(tmp_path):
        pytest.skip(reason)
    ((verdict, _),) = drill("--plant", "unflushed-commits", "--kills", "1", "--patience", "1")
    assert verdict == "caught"
