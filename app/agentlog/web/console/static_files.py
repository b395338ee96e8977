"""The files of `static/`. Every page includes all the styles and scripts among them."""

from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

_CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class StaticFile(NamedTuple):
    body: bytes
    content_type: str
    version: str  # pages name it in its address, so a browser can keep it for good


@cache
def static_files() -> dict[str, StaticFile]:
    """By name. The frame's own files come first, so that a page's styles can override theirs."""
    paths = [path for path in Path(__file__).with_name("static").iterdir() if path.suffix in _CONTENT_TYPES]
    return {path.name: _read(path) for path in sorted(paths, key=lambda path: (path.stem != "console", path.name))}


def _read(path: Path) -> StaticFile:
    body = path.read_bytes()
    return StaticFile(body, _CONTENT_TYPES[path.suffix], sha256(body).hexdigest()[:16])
