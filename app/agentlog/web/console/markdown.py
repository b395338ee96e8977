"""A model's text as HTML. Raw HTML stays text, no image is loaded, and links lead only to the web or to mail."""

import re
from functools import cache
from time import thread_time
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Pages are made on the event loop, so a text that is past one of these limits is shown as it is.
CHARS = 20_000
SECONDS = 0.05  # of the processor
TABLE_CELLS = 5_000  # short rows are filled up, so a few characters can make a huge table
ADDRESS_CHARS = 2 * CHARS  # of all its links: a reference repeats its address at each use
DEPTH = 20  # the parser leaves out what is nested this deeply

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_PLAIN = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak"}


def markdown(text: str) -> Markup | None:
    """None if the text has no formatting, or is past a limit."""
    if len(text) > CHARS:
        return None
    lines = text.splitlines()
    if max((line.count("|") for line in lines), default=0) * len(lines) > TABLE_CELLS:
        return None
    parser = _parser()
    try:
        tokens = parser.parse(text, {"deadline": thread_time() + SECONDS})
    except TimeoutError:
        return None
    flat = [each for token in tokens for each in (token, *(token.children or ()))]
    if all(token.type in _PLAIN for token in flat) or any(token.level >= DEPTH - 1 for token in tokens):
        return None
    if sum(len(str(token.attrs.get("href", ""))) for token in flat) > ADDRESS_CHARS:
        return None
    for token in flat:
        _adapt(token)
    return Markup(parser.renderer.render(tokens, parser.options, {}))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return bool(_SAFE_LINK.match(url))

    # Without the rule for images, `![a](b)` is a mark and a link, which nothing fetches unasked.
    parser = Parser("commonmark", {"html": False, "breaks": True, "maxNesting": DEPTH}).disable("image")
    parser.enable(["table", "strikethrough"])
    parser.block.ruler.before("table", "deadline", _check_deadline)
    parser.inline.ruler.before("text", "deadline", _check_deadline)
    return parser


def _check_deadline(state: Any, *_: object) -> bool:
    """A rule that never matches. It is the first to be tried at each block and at each mark."""
    if thread_time() > state.env["deadline"]:
        raise TimeoutError
    return False


def _adapt(token: "Token") -> None:
    if token.type == "link_open":
        token.attrs |= {"rel": "noopener noreferrer nofollow", "target": "_blank", "title": token.attrs["href"]}
    elif token.type.startswith("heading_"):  # below the page's own headings
        token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
    elif style := token.attrs.pop("style", None):  # a column's alignment: the page's policy allows no inline style
        token.attrs["class"] = str(style).removeprefix("text-align:")
