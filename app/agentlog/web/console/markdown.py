"""A model's text as HTML. Raw HTML stays text, no image is loaded, and links lead only to the web or to mail.

Pages are made on the event loop, so the work is limited. It is counted and not timed, so that a page looks the same
however busy the machine is.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.rules_inline import StateInline
    from markdown_it.token import Token

CHARS = 20_000
PAGE_WORK = 15_000  # lines tried, marks tried and tokens made; each takes a few microseconds
SCANNED_CHARS = 20  # that count as one unit of work
REFERENCE_WORK = 8  # for the definition of a link, which makes no token
TABLE_CELLS = 5_000  # short rows are filled up, so a few characters can make a huge table
ADDRESS_CHARS = 2 * CHARS  # of all its links: a reference repeats its address at each use
DEPTH = 20  # the parser leaves out what is nested this deeply

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_CJK = re.compile("[\u2e80-\u9fff\uac00-\ud7af\uff00-\uffef]")
_PLAIN = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak"}


class _Exhausted(Exception):
    pass


@dataclass
class Allowance:
    """The work that is left for the texts of one page."""

    left: int = PAGE_WORK

    def spend(self, work: int) -> None:
        if self.left <= 0:
            raise _Exhausted
        self.left -= work


def markdown(text: str, allowance: Allowance) -> Markup | None:
    """None if the text has no formatting, or is past a limit."""
    if len(text) > CHARS:
        return None
    lines = text.splitlines()
    if max((line.count("|") for line in lines), default=0) * len(lines) > TABLE_CELLS:
        return None
    parser = _parser()
    try:
        allowance.spend(len(text) // SCANNED_CHARS + REFERENCE_WORK * text.count("]:"))
        tokens = parser.parse(text, {"allowance": allowance})
        flat = [each for token in tokens for each in (token, *(token.children or ()))]
        allowance.spend(len(flat))
    except _Exhausted:
        return None
    if all(token.type in _PLAIN for token in flat) or any(token.level >= DEPTH - 1 for token in tokens):
        return None
    if sum(len(str(token.attrs.get("href", ""))) for token in flat) > ADDRESS_CHARS:
        return None
    for token in flat:
        _adapt(token)
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def load_parser() -> None:
    """Importing it, and compiling the patterns that it first needs, takes longer than making a page."""
    markdown("**a** [b](https://c.test)", Allowance())


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return bool(_SAFE_LINK.match(url))

    # Without the rule for images, `![a](b)` is a mark and a link, which nothing fetches unasked.
    parser = Parser("commonmark", {"html": False, "breaks": True, "maxNesting": DEPTH}).disable("image")
    parser.enable(["table", "strikethrough"])
    parser.block.ruler.before("table", "count", _count_line, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    parser.inline.ruler.before("text", "count", _count_mark)
    parser.inline.ruler.at("emphasis", _emphasis)
    return parser


def _count_line(state: "StateBlock", *_: object) -> bool:
    """A rule that never matches. It is tried first, at each line that may begin or end a block."""
    state.env["allowance"].spend(1)
    return False


def _count_mark(state: "StateInline", _: bool) -> bool:
    """The same within a block. At a bracket, the rules for links may scan all that follows."""
    scanned = state.posMax - state.pos if state.src[state.pos] in "[<" else 0
    state.env["allowance"].spend(1 + scanned // SCANNED_CHARS)
    return False


def _emphasis(state: "StateInline", silent: bool) -> bool:
    """CommonMark wants a space after bold text that ends in punctuation. Chinese has no spaces, so it needs none."""
    from markdown_it.rules_inline.emphasis import tokenize

    start = state.pos
    if not tokenize(state, silent):
        return False
    state.env["allowance"].spend(state.pos - start)
    before, after = state.src[max(start - 1, 0) : start], state.src[state.pos : state.pos + 1]
    if state.src.startswith("**", start) and _CJK.search(before + after):
        for star in state.delimiters[start - state.pos :]:
            star.open, star.close = bool(after.strip()), bool(before.strip())
    return True


def _adapt(token: "Token") -> None:
    if token.type == "link_open":
        token.attrs |= {"rel": "noopener noreferrer nofollow", "target": "_blank", "title": token.attrs["href"]}
    elif token.type.startswith("heading_"):  # below the page's own headings
        token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
    elif style := token.attrs.pop("style", None):  # a column's alignment: the page's policy allows no inline style
        token.attrs["class"] = str(style).removeprefix("text-align:")
