"""Spans of time as forms give them, in UTC. A day without a time is taken whole, also as the end of a span."""

from datetime import date, datetime, timedelta

from agentlog.log.event import DAY, now
from agentlog.log.filters import BadFilter

_DAY_CHARS = len("2027-01-31")


def read_span(since: str, until: str) -> tuple[datetime | None, datetime | None]:
    """The first moment of the span, and the first after it. Raises `BadFilter`."""
    return _moment("since", since, timedelta()), _moment("until", until, timedelta(days=1))


def _moment(name: str, text: str, for_a_day: timedelta) -> datetime | None:
    try:
        return datetime.fromisoformat(text) + for_a_day * (len(text) <= _DAY_CHARS) if text else None
    except (ValueError, OverflowError):
        raise BadFilter(name, "must be a day or a time, such as 2027-01-31 or 2027-01-31T09:30") from None


def day_of(at: int) -> date:
    return date(1970, 1, 1) + timedelta(at // DAY)


def shortcuts() -> dict[str, tuple[str, str]]:
    """The first and the last day of each. A span that reaches today is left open, so that new runs appear."""
    today = day_of(now())
    yesterday, last_month_ends = today - timedelta(1), today - timedelta(today.day)
    spans = {
        "Any time": ("", ""),
        "Today": (today, ""),
        "Yesterday": (yesterday, yesterday),
        "7 days": (today - timedelta(6), ""),
        "30 days": (today - timedelta(29), ""),
        "Last month": (last_month_ends.replace(day=1), last_month_ends),
    }
    return {label: (str(first), str(last)) for label, (first, last) in spans.items()}
