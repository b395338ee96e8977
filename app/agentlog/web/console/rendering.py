"""Making HTML from the templates."""

import html
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentlog.web.console.formats import FILTERS
from agentlog.web.console.markdown import Allowance, markdown
from agentlog.web.console.static_files import static_files

if TYPE_CHECKING:
    from jinja2 import BytecodeCache, Environment

_MARKDOWN = re.compile("<markdown>([^<]*)</markdown>")  # from the macro of that name; escaped text cannot forge it


def render(root: str, template: str, context: Mapping[str, Any]) -> str:
    """Answers are formatted from the end of the page, so if its allowance runs out, it is the oldest that stay raw."""
    templates, allowance = _templates(root), Allowance()
    pieces = _MARKDOWN.split(templates.get_template(f"{template}.html").render(context))
    macros: Any = templates.get_template("parts.html").module
    for n in reversed(range(1, len(pieces), 2)):
        text = html.unescape(pieces[n])
        pieces[n] = macros.formatted(text, markdown(text, allowance))
    return "".join(pieces)


@cache
def _templates(root: str) -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(__package__),
        bytecode_cache=_bytecode_cache(),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # that would add a fifth to the time of compiling
    )
    templates.filters.update(FILTERS)
    templates.globals["root"] = root  # every link begins with it
    templates.globals["static_files"] = static_files()
    return templates


def _bytecode_cache() -> "BytecodeCache | None":
    """Compiling a page's templates takes ten times as long as making it. Jinja keeps them in a private temp folder."""
    from jinja2 import FileSystemBytecodeCache
    from jinja2.bccache import Bucket

    class Cache(FileSystemBytecodeCache):
        def dump_bytecode(self, bucket: Bucket) -> None:
            with suppress(OSError):  # the folder is full, or has been cleaned away
                super().dump_bytecode(bucket)

    # Jinja notices a changed template, but not a change of the settings above.
    settings = sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    try:
        return Cache(pattern=f"agentlog-{settings}-%s")
    except (OSError, RuntimeError):  # there is no safe folder to write to
        return None
