"""How text is compared and indexed.

Text is a row of units: words, and single characters where a script puts no spaces between its words. Letter case,
punctuation and spacing do not count. The index holds each unit and each seam, which is where two units meet. So a
phrase is rare in the index even if its words are common, and two Chinese characters are one seam.

Stored indexes were made by these rules: a change needs a migration that empties the index.
"""

import re
import unicodedata
from bisect import bisect_left
from operator import itemgetter
from typing import NamedTuple

TOKEN_CHARS = 32
CONTEXT_CHARS = 60

# Thai and Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese, and Korean, whose particles are joined to its words.
_UNSPACED = re.compile(
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u2e80-\ua4cf\uac00-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]"
)
_VARIATION_SELECTOR = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Normalising sorts each row of accents, in quadratic time. No accent is a word character, but for these two.
_ROW_OF_MARKS = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){64}")


class _Spacing(dict[int, str]):
    """The table for `str.translate` that leaves units with spaces between them. It learns characters as they come."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        category = unicodedata.category(char)
        if category in ("Cn", "Co"):  # there are a million of these, too many to keep
            return " "
        if (category == "Cf" and char != "\u200b") or _VARIATION_SELECTOR.match(char):
            self[code] = ""
        elif category[0] in "LMN":
            self[code] = f" {char} " if _UNSPACED.match(char) else char
        else:
            self[code] = f" {char} " if category == "So" else " "  # an emoji is a word
        return self[code]


_SPACING = _Spacing()
# Parts of a unit. Mapping these is much faster than a loop, and a long history has tens of thousands of units.
_START, _END, _TOKEN = itemgetter(slice(2)), itemgetter(slice(-2, None)), itemgetter(slice(TOKEN_CHARS))


def units(text: str) -> list[str]:
    if not text.isascii():
        text = _ROW_OF_MARKS.sub("\\g<0>\u200c", text)  # this invisible character ends the row, and is then dropped
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return folded.replace("i\u0307", "i").replace("\u0131", "i").translate(_SPACING).split()  # Turkish has four i's


def tokens(*texts: str) -> set[str]:
    distinct: set[str] = set()
    seams: set[str] = set()
    for row in map(units, texts):
        distinct.update(row)
        seams.update(map("_".join, zip(map(_END, row), map(_START, row[1:]), strict=False)))
    return seams.union(map(_TOKEN, distinct))


def is_seam(token: str) -> bool:
    return "_" in token[1:3] and len(token) <= 5


class Match(NamedTuple):
    """A phrase as it was written, in its context."""

    where: str  # message, answer or arguments
    before: str
    text: str
    after: str


class Phrase:
    def __init__(self, typed: str) -> None:
        self.tokens, self._normal = tokens(typed), _normal(typed)

    def find(self, where: str, text: str) -> Match | None:
        offset = f" {_normal(text)} ".find(f" {self._normal} ")
        if offset < 0:
            return None

        def prefix_reaching(length: int) -> int:
            """Normalising changes lengths, so offsets are found again by bisection."""
            return bisect_left(range(len(text)), length, key=lambda end: len(_normal(text[:end])))

        start, end = prefix_reaching(offset + 1) - 1, prefix_reaching(offset + len(self._normal))
        before, after = text[max(0, start - CONTEXT_CHARS) : start], text[end : end + CONTEXT_CHARS]
        return Match(where, before, text[start:end], after)


def _normal(text: str) -> str:
    return " ".join(units(text))
