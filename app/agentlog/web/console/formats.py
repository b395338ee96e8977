"""Numbers, times and text as people read them: the templates' filters."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

from agentlog.audit.chain import counted
from agentlog.log.event import SECOND, iso, microseconds, now
from agentlog.log.origin import FORK_OWNER
from agentlog.web.tokens import PERSON, Role

_BRIEF_CHARS = 60
_INVISIBLE = re.compile("[\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]")


def amount(value: float) -> str:
    for size, unit in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= max(size, 1e4):
            return f"{value / size:,.1f}".removesuffix(".0") + unit
    return f"{value:,.0f}"


def duration(ms: float) -> str:
    if ms < 1000:
        return f"{ms:.1f} ms" if 0 < ms < 10 else f"{ms:.0f} ms"
    if ms < 120_000:
        return f"{ms / 1000:.3g} s"
    return f"{ms / 60_000:.3g} min" if ms < 7_200_000 else f"{ms / 3_600_000:,.1f} h"


def cost(value: float) -> str:
    """Prices have no currency, so costs have none."""
    if value and value < 0.0001:
        return "<0.0001"
    return "0" if not value else f"{value:,.2f}" if value >= 0.1 else f"{value:.4f}"


def utc(at: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(at // SECOND, UTC).strftime(pattern)


def from_iso(text: str) -> int:
    return microseconds(datetime.fromisoformat(text))


def named(entries: dict[str, Any]) -> list[tuple[str, str]]:
    """The id and the name of each entry, for a list to choose from."""
    return sorted(((key, entry.name or key) for key, entry in entries.items()), key=lambda pair: pair[1].casefold())


def ago(at: int) -> str:
    minutes = (now() - at) // SECOND // 60
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 24 * 60 else utc(at, "%Y-%m-%d %H:%M")


def caller(name: str) -> str:
    """Who started a run, if no app did: `person:ada`, `admin:0b9f268600cf`, and so on."""
    kind, _, rest = name.partition(":")
    if kind in Role.__members__ and name != FORK_OWNER and rest:
        return f"{kind.capitalize()} token {rest[:4]}"
    return {FORK_OWNER: "Forks", "local:terminal": "Terminal"}.get(name) or name.removeprefix(PERSON)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def without_flags(text: str) -> str:
    """A fork's refusal names the command's options. The form has fields for them."""
    return text.replace("--allow-writes", "“Allow writes”").replace("--result", "result")


def time_input(text: str) -> str:
    """The type of input that can hold this text. A browser empties one that cannot."""
    if re.fullmatch(r"(\d{4}-\d\d-\d\d)?", text):
        return "date"
    return "datetime-local" if re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d", text) else "text"


def pretty(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def compact(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def brief(value: object) -> str:
    """A field's value, for one line of the audit trail."""
    text = "default" if value is None else compact(value)
    return text if len(text) <= _BRIEF_CHARS else f"{text[:_BRIEF_CHARS]}…"


def changed_to(old: object, new: object) -> str:
    """Two long lists begin alike, so they are told apart by what came and what went."""
    if isinstance(old, list | None) and isinstance(new, list | None):  # an empty list is recorded as the default
        were, are = dict.fromkeys(map(compact, old or ())), dict.fromkeys(map(compact, new or ()))
        added, removed = [each for each in are if each not in were], [each for each in were if each not in are]
        if added or removed:
            return " ".join([*(f"+{brief(each)}" for each in added), *(f"-{brief(each)}" for each in removed)])
    return f"{brief(old)} → {brief(new)}"


def visible(text: str) -> str:
    """With an escape for each character that reorders the text around it, or hides in it."""
    return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], text)


def with_plain_line_ends(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


_FOR_NUMBERS = (amount, counted, duration, cost)
_FOR_TIMES = (utc, ago, iso, from_iso, time_input)
_FOR_TEXT = (pretty, compact, brief, changed_to, caller, named, sentence, without_flags, visible)
FILTERS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (*_FOR_NUMBERS, *_FOR_TIMES, *_FOR_TEXT)}
