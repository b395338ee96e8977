"""Whom a run is about, and its labels.

The subject's text and the labels are in the payload of `run.accepted`, and are erased with it. The envelope has the
subject's keyed digest, which differs from app to app.
"""

import re
import unicodedata
from typing import NamedTuple

from agentlog import limits
from agentlog.errors import Code, Refused
from agentlog.log.event import AnyEvent
from agentlog.log.keys import Keys

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MOST_COMPOSED = 4  # characters that NFC can make one of


def checked_subject(given: object) -> str:
    """In the form in which subjects are compared. Raises `ValueError`."""
    return _short_text(given, limits.SUBJECT_CHARS, "must be")


def checked_labels(given: object) -> dict[str, str]:
    """In the form in which labels are compared. Raises `ValueError`."""
    if not isinstance(given, dict) or len(given) > limits.LABELS:
        raise ValueError(f"must be a mapping of at most {limits.LABELS} names to values")
    return dict(sorted((_label_name(name), _label_value(value)) for name, value in given.items()))


def parse_label(text: str) -> tuple[str, str | None]:
    """`name=value`, or a name alone. Raises `ValueError`."""
    name, equals, value = text.partition("=")
    return _label_name(name), _label_value(value) if equals else None


def _label_name(given: object) -> str:
    name = _short_text(given, limits.LABEL_NAME_CHARS, "a name must be")
    if "=" in name:
        raise ValueError("a name must have no `=`")
    return name


def _label_value(given: object) -> str:
    return _short_text(given, limits.LABEL_VALUE_CHARS, "a value must be")


def _short_text(given: object, most: int, must: str) -> str:
    text = given.strip() if isinstance(given, str) else ""
    if len(text) <= _MOST_COMPOSED * most:  # normalising a long row of accents takes quadratic time
        text = unicodedata.normalize("NFC", text)
    if not 0 < len(text) <= most or _UNPRINTABLE.search(text):
        raise ValueError(f"{must} text of 1 to {most} characters, with no control characters")
    return text


class About(NamedTuple):
    digest: str | None
    subject: str | None  # None beside a digest if it is inherited from an erased turn
    labels: dict[str, str]


def settle_about(
    keys: Keys, app: str | None, subject: str | None, labels: dict[str, str] | None, earlier: AnyEvent | None
) -> About:
    """`earlier` is the start of the turn before it, or of a fork's parent. Raises `Refused`."""
    digest = None if subject is None else keys.subject(app, subject)
    if earlier is None:
        return About(digest, subject, labels or {})
    inherited, known = earlier.envelope.get("subject"), earlier.content or {}
    if digest not in (None, inherited):
        raise Refused(Code.SUBJECT_CONFLICT)
    labels = known.get("labels", {}) | (labels or {})
    if len(labels) > limits.LABELS:
        raise Refused(Code.INVALID_METADATA)
    return About(inherited, subject or known.get("subject"), labels)
