"""Values as lines that people can read, and the difference between two of them."""

import re
from collections.abc import Iterator
from difflib import unified_diff

import orjson

DIFF_LINES = 2000  # past this many on a side, matching lines up would take too long, and both sides are shown whole
_AMBIGUOUS = re.compile(r'|-?[\d.e+-]+|true|false|null|\[]|{}|".*"')  # text that would read as some other value


def outline(value: object, indent: str = "") -> Iterator[str]:
    """Like YAML, with text as it is: a prompt's lines stay lines. For reading only."""
    if isinstance(value, dict) and value:
        for name, item in value.items():
            lines = list(outline(item, indent + "  "))
            if len(lines) == 1 and not (item and isinstance(item, dict | list)):
                yield f"{indent}{name}: {lines[0][len(indent) + 2 :]}"
            else:
                yield f"{indent}{name}:{' |' if isinstance(item, str) else ''}"
                yield from lines
    elif isinstance(value, list) and value:
        for item in value:
            first, *rest = outline(item, indent + "  ")
            yield f"{indent}- {first[len(indent) + 2 :]}"
            yield from rest
    else:
        text = value if isinstance(value, str) and not _AMBIGUOUS.fullmatch(value) else orjson.dumps(value).decode()
        yield from (indent + line for line in text.split("\n"))


def difference(old: object, new: object, old_name: str, new_name: str) -> list[str]:
    """A unified diff, which is empty if they read the same. None stands for nothing."""
    a, b = ([] if value is None else list(outline(value)) for value in (old, new))
    return line_difference(a, b, old_name, new_name)


def line_difference(a: list[str], b: list[str], old_name: str, new_name: str) -> list[str]:
    if a == b:
        return []
    if max(len(a), len(b)) > DIFF_LINES:
        start = _in_common(a, b)
        end = _in_common(a[start:][::-1], b[start:][::-1])
        a, b = (lines[max(0, start - 2) : len(lines) - max(0, end - 2)] for lines in (a, b))
    if max(len(a), len(b)) > DIFF_LINES:
        return [f"--- {old_name}", f"+++ {new_name}", *(f"-{line}" for line in a), *(f"+{line}" for line in b)]
    return list(unified_diff(a, b, old_name, new_name, n=2, lineterm=""))


def _in_common(a: list[str], b: list[str]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
