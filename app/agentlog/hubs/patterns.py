"""The patterns of JSON Schema, which are ECMA-262 regular expressions, matched within a limit of time.

The `regex` package is used because a match of `re` cannot be stopped. Its syntax is close to ECMA-262's, but some of
it means something else, so a pattern is translated first. Syntax that ECMA-262 lacks, such as `(?P<name>...)`, `\\Z` or
`[[:alpha:]]`, passes through, since hubs in other languages do send it.
"""

import re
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
_MEMBER = rf"\[:\w+:] | {_ESCAPE} | [^]\\]"
_TOKEN = re.compile(rf"\[(?:{_MEMBER})*+]? | {_ESCAPE} | \{{(?:\d+,?\d*|,\d+)}} | .", re.VERBOSE | re.DOTALL)
_RANGE_OR_MEMBER = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?", re.VERBOSE | re.DOTALL)
_GLOBAL_FLAGS = re.compile(r"\(\?[a-z]+\)")
_REPEAT = re.compile(r"\{(\d+)")


def search(pattern: str, text: str, seconds: float) -> bool:
    """Whether the pattern matches anywhere in the text. Raises `TimeoutError`, or `regex.error` if it is malformed."""
    return _compile(pattern).search(text, timeout=seconds) is not None


@lru_cache(maxsize=500)
def _compile(pattern: str) -> regex.Pattern[str]:
    tokens = _TOKEN.findall(pattern)
    if _GLOBAL_FLAGS.match(pattern):  # such as `(?s)`: not ECMA-262, and translating would undo the flag
        source, version = pattern, regex.VERSION0
    else:  # version 1 allows a class within a class, which a shorthand such as `\D` becomes
        source, version = "".join(map(_translate, tokens)), regex.VERSION1
    if max(len(source), _unrolled_length(tokens)) > limits.PATTERN_CHARS:
        raise TimeoutError
    return regex.compile(source, version, cache_pattern=False)


def _unrolled_length(tokens: list[str]) -> int:
    """The number of tokens once each required repeat is written out. Compiling does that, and cannot be stopped."""
    open_groups = [0]  # the length so far of the pattern, and of each group that is open
    last = 0  # the length of what a repeat would apply to
    for token in tokens:
        if repeat := _REPEAT.match(token):
            open_groups[-1] += last * max(0, int(repeat[1][:12]) - 1)
        elif token == "(":
            open_groups.append(0)
        elif not token.isspace():  # under `(?x)` a repeat reaches back over spaces
            last = open_groups.pop() + 1 if token == ")" and len(open_groups) > 1 else 1
            open_groups[-1] = min(open_groups[-1] + last, 2**62)
    return sum(open_groups)


def _translate(token: str) -> str:
    if token in _OUTSIDE_CLASS:
        return _OUTSIDE_CLASS[token]
    if token.startswith("[") and token.endswith("]"):
        opening = "[^" if token.startswith("[^") else "["
        return opening + _RANGE_OR_MEMBER.sub(_translate_range, token[len(opening) : -1]) + "]"
    if reference := re.fullmatch(r"\\([1-9]\d*)|\\k<(\w+)>", token):
        group = reference[1] or reference[2]
        return rf"(?({group})\g<{group}>)"  # a reference to a group that took no part matches the empty string
    return _translate_escape(token)


def _translate_range(found: re.Match[str]) -> str:
    """One member of a class, or two with a dash between them."""
    ends = [end for end in found.groups() if end]
    dash = r"\-" if any(end in _SHORTHANDS for end in ends) else "-"  # `[\w-.]` holds no range
    return dash.join(re.escape(end) if len(end) == 1 else _translate_escape(end) for end in ends)


def _translate_escape(token: str) -> str:
    if token.startswith(r"\u{"):
        return re.escape(chr(int(token[3:-1], 16)))
    if token.count(r"\u") == 2:
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if token.startswith(r"\c"):
        return re.escape(chr(ord(token[-1]) % 32))
    return _SHORTHANDS.get(token, token)
