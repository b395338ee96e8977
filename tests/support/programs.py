"""System programs that some tests need."""

import os
import shutil

import pytest


def need(program, path=None):
    """The program's path. Without it the test is skipped, except under CI, which installs everything."""
    found = shutil.which(program, path=path)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found
