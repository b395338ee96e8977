"""The patterns of JSON Schema, which are ECMA-262 regular expressions, matched within a limit of time.

The `regex` package is used because a match of `re` cannot be stopped. Its syntax is close to ECMA-262's, but some of
it means something else, so a pattern is translated first. Syntax that ECMA-262 lacks, such as `(?P<name>...)`, `\\Z` or
`[[:alpha:]]`, passes through, since hubs in other languages do send it.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import regex

from agentlog import limits

_SPACE = r"\t-\r\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff\x20"
_SHORTHANDS = {
    r"\d": "[0-9]",
    r"\D": "[^0-9]",
    r"\w": "[0-9A-Z_a-z]",
    r"\W": "[^0-9A-Z_a-z]",
    r"\s": f"[{_SPACE}]",
    r"\S": f"[^{_SPACE}]",
}
_OUTSIDE_CLASS = {
    ".": r"[^\n\r\u2028\u2029]",
    "$": r"\Z",  # Python's `$` also matches before a final newline
    "{": r"\{",  # one that starts no repeat; `regex` would read `{id}` as a request for fuzzy matching
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    "[]": "(?!)",
    "[^]": "(?s:.)",
}

_ESCAPE = r"""\\(?:
    u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w  # a surrogate pair
    | [upPN]\{[\w =-]+} | u\w{4} | x\w\w | c[A-Za-z] | k<\w+> | \d+ | .
)"""
_MEMBER = rf"\[:\^?\w+:] | {_ESCAPE} | [^]\\]"
_CLASS = rf"\[(?:{_MEMBER})*+]?"
_PYTHON_CLASS = rf"\[\^?]?(?:{_MEMBER})*+]?"  # a `]` at its start is a member
_COMMENT = r"\(\?\#(?:\\.|[^)])*+\)?"
_FLAGS = r"\(\?[\w-]*[:)]"  # for a group, or from here on
_OTHER_TOKEN = rf"{_ESCAPE} | \{{(?:\d++,?\d*+|,\d++)}} | {_FLAGS} | {_COMMENT} | ."

_TOKEN = re.compile(f"{_CLASS} | {_OTHER_TOKEN}", re.VERBOSE | re.DOTALL)
_PYTHON_TOKEN = re.compile(rf"{_PYTHON_CLASS} | \{{,}} | {_OTHER_TOKEN}", re.VERBOSE | re.DOTALL)
_LAYOUT = re.compile(rf"({_PYTHON_CLASS} | {_ESCAPE}) | {_COMMENT} | [ \t-\r] | \#[^\n]*", re.VERBOSE | re.DOTALL)
_RANGE_OR_MEMBER = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.VERBOSE | re.DOTALL)
_LEADING_FLAGS = re.compile(r"(?:\(\?[a-z]+\))+")
_SETS_UNBOUNDED_FLAG = re.compile(r"\(\?\w*[xfV]")  # they change how the rest is read, or multiply its size
_CLEARS_VERBOSE_FLAG = re.compile(r"\(\?\w*-\w*x")
_CHAR = r"(?:\\u\w{4}|\\x\w\w|\\?.)"
_CHAR_OR_RANGE = re.compile(f"{_CHAR}(?:-{_CHAR})?", re.DOTALL)
_REPEAT = re.compile(r"\{(\d+)(,?)")
_GROUP_LENGTH = 10  # what a `(` counts as, since a row of empty groups takes quadratic time to compile
_SHORT_PATTERN = 2000  # once compiled, a character can take 400 bytes, so few longer ones are kept


def search(pattern: str, text: str, seconds: float) -> bool:
    """Whether the pattern matches anywhere in the text. Raises `TimeoutError`, or `regex.error` if it is malformed."""
    source, length = _translated(pattern)
    compiled = _compile_short(source) if length <= _SHORT_PATTERN else _compile_long(source)
    return compiled.search(text, timeout=seconds) is not None


def _compile(source: str) -> regex.Pattern[str]:
    """Version 1 allows a class within a class, which `\\D` may become. Its full case folding is switched off."""
    return regex.compile(f"(?-f){source}", regex.VERSION1, cache_pattern=False)


_compile_short, _compile_long = lru_cache(500)(_compile), lru_cache(4)(_compile)


@lru_cache(maxsize=500)
def _translated(pattern: str) -> tuple[str, int]:
    """With its unrolled length. It is made of the very tokens that were measured, so none can hide from the count."""
    leading = _LEADING_FLAGS.match(pattern)  # such as `(?s)`: not ECMA-262, so its tokens keep Python's meanings
    flags = leading[0] if leading else ""
    if is_verbose := "x" in flags:
        pattern = flags.replace("x", "").replace("(?)", "") + _LAYOUT.sub(r"\1", pattern[len(flags) :])
    if flags:
        tokens = list(map(_keep_meaning, _PYTHON_TOKEN.findall(pattern)))
    else:
        tokens = list(map(_translate, _TOKEN.findall(pattern)))
    for token in tokens:
        if _SETS_UNBOUNDED_FLAG.match(token) or (is_verbose and _CLEARS_VERBOSE_FLAG.match(token)):
            raise regex.error(f"{token[:20]} is not supported in a pattern")
    tokens = ["(?-f)" if token.startswith("(?#") else token for token in tokens]  # no effect, and no text to misread
    source = "".join(tokens)
    if len(source) > limits.PATTERN_CHARS or (length := _unrolled_length(tokens)) > limits.PATTERN_CHARS:
        raise TimeoutError
    return source, length


def _unrolled_length(tokens: list[str]) -> int:
    """Compiling writes out each required repeat, and once more for the optional ones. That cannot be stopped."""
    open_groups = [0]  # the length so far of the pattern, and of each group that is open
    last = 0  # the length of what a repeat would apply to
    for token in tokens:
        has_flags = re.fullmatch(_FLAGS, token)
        if repeat := _REPEAT.match("{1,}" if token == "+" else token):
            copies = int(repeat[1][:12]) + bool(repeat[2])
            open_groups[-1] += last * max(0, copies - 1)
        elif token == "(" or (has_flags and token.endswith(":")):
            open_groups.append(_GROUP_LENGTH)
        elif token == ")" and len(open_groups) > 1:
            last = min(open_groups.pop() + 1, 2**62)
            open_groups[-1] += last
        else:
            length = len(_CHAR_OR_RANGE.findall(token)) if token.startswith("[") else len(token)
            last = max(last, length) if has_flags else length  # a repeat reaches back over `(?i)`
            open_groups[-1] += length
    return sum(open_groups)


def _translate(token: str) -> str:
    if token in _OUTSIDE_CLASS:
        return _OUTSIDE_CLASS[token]
    if token.startswith("["):
        return _rewrite_class(token, _translate_escape)
    if reference := re.fullmatch(r"\\([1-9]\d*)|\\k<(\w+)>", token):
        group = reference[1] or reference[2]
        return rf"(?({group})\g<{group}>)"  # a reference to a group that took no part matches the empty string
    return _translate_escape(token)


def _keep_meaning(token: str) -> str:
    if token.startswith("["):
        return _rewrite_class(token, str)
    return _OUTSIDE_CLASS[token] if token == "{" else token


def _rewrite_class(token: str, rewrite_escape: Callable[[str], str]) -> str:
    def member_or_range(found: re.Match[str]) -> str:
        ends = [end for end in found.groups() if end]
        dash = r"\-" if any(end in _SHORTHANDS for end in ends) else "-"  # `[\w-.]` holds no range
        return dash.join(re.escape(end) if len(end) == 1 else rewrite_escape(end) for end in ends)

    opening = "[^" if token.startswith("[^") else "["
    return opening + _RANGE_OR_MEMBER.sub(member_or_range, token[len(opening) :])


def _translate_escape(token: str) -> str:
    if token.startswith(r"\u{"):
        return re.escape(chr(int(token[3:-1], 16)))
    if token.count(r"\u") == 2:
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if token.startswith(r"\c"):
        return re.escape(chr(ord(token[-1]) % 32))
    return _SHORTHANDS.get(token, token)
