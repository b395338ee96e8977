"""The docs' own examples, for tests to run."""

import re

from tests.support.servers import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def adapted(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, str(new))
    return text
