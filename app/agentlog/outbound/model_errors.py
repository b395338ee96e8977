"""What a provider's error means. Providers agree on no codes, so this goes by the status and by known wordings."""

import re

import orjson

from agentlog.outbound.calls import CallFailed, quoted

_TOO_LONG = re.compile(
    r"context[_ ](length|window|size|limit)|maximum (prompt|model|input) length|(prompt|input) (is )?too long"
    r"|input (token count|tokens?|length).{0,40} exceed|range of input length|exceeded model token limit"
    r"|prompt exceeds max length|reduce the length of the messages|request_too_large"
)
_OVER_A_MINUTES_TOKENS = re.compile(r"request too large for .{0,200}per min")  # no wait lets it through
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credits?)|billing[_ ](hard_limit|error|not_active)|credit[_ ]balance|arrearage"
    r"|exceeded_current_quota|spend(ing)?[_ ]limit|余额不足"
)
# DashScope gives its limit of tokens a minute the code and the words that OpenAI gives an empty account.
_PASSING_QUOTA = re.compile(r"allocated quota exceeded|throttling\.|#token-limit")
_RATE_LIMIT = re.compile(r"rate[_ ]?limit|too many requests|resource_exhausted|limit_requests")
_MODERATED = re.compile(
    r"content[_ ](filter|policy|management|exists risk)|moderation|data_?inspection_?failed|flagged|policy_violation"
    r"|(inappropriate|unsafe|sensitive|prohibited)[_ ]content|敏感内容"
)
_REJECTED = re.compile(r"invalid_(request|prompt)|(authentication|permission|not_found)_error|_policy")
_UNKNOWN_STATUS = 500  # an error of no known kind may pass


def classified(detail: str, text: str, status: int, wait: float | None = None) -> CallFailed:
    """`text` is the provider's own, and `detail` is what the trace will say."""
    text = text.lower()
    if status == 413 or (_OVER_A_MINUTES_TOKENS if status == 429 else _TOO_LONG).search(text):
        return CallFailed(detail, too_long=True)
    if status == 429:
        passes = bool(_PASSING_QUOTA.search(text)) or not _NO_CREDIT.search(text)
        return CallFailed(detail, retry=passes, throttled=passes, wait=wait)
    return CallFailed(detail, retry=status == 408 or status >= 500, wait=wait)


def reported(error: object) -> CallFailed:
    """An error inside a response whose own status was 200."""
    text = error if isinstance(error, str) else orjson.dumps(error).decode()
    return classified(f"the model reported an error: {quoted(text)}", text, _implied_status(error, text.lower()))


def _implied_status(error: object, text: str) -> int:
    if _MODERATED.search(text):  # whatever code it has
        return 400
    if isinstance(error, dict):
        for name in ("code", "status", "status_code", "http_status"):
            if re.fullmatch(r"[45][0-9][0-9]", str(error.get(name))):
                return int(error[name])
    if _RATE_LIMIT.search(text) or _PASSING_QUOTA.search(text) or _NO_CREDIT.search(text):
        return 429
    return 400 if _REJECTED.search(text) else _UNKNOWN_STATUS
