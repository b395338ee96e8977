"""The header `Retry-After`."""

import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait, from a number or a date."""
    value = headers.get("Retry-After", "")
    try:
        if value[:1].isdigit():
            return float(value)
        date = parsedate_tz(value)  # one that names no zone is in GMT
        return max(0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
