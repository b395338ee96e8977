"""Sums of spending, as JSON and as CSV."""

import csv
import io
from collections.abc import Sequence

import orjson

from agentlog.log.events import Json
from agentlog.log.spending import UsageRow, total_of

MEASURES = ("calls", "prompt_tokens", "completion_tokens", "cost")


def usage_json(by: Sequence[str], rows: Sequence[UsageRow]) -> Json:
    def entry(row: UsageRow) -> Json:
        key = {name: value or None for name, value in zip(by, row.key, strict=False)}
        return key | {name: getattr(row, name) for name in MEASURES} | {"cost": orjson.Fragment(row.cost)}

    return {"usage": [entry(row) for row in rows], "total": entry(total_of(rows))}


def usage_csv(by: Sequence[str], rows: Sequence[UsageRow]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*by, *MEASURES])
    writer.writerows([*map(_inert, row.key), *(getattr(row, name) for name in MEASURES)] for row in rows)
    return text.getvalue()


def _inert(cell: str) -> str:
    """A spreadsheet may run a cell as a formula unless it begins with a letter or a digit. An apostrophe marks text."""
    return cell if not cell or cell[0].isalnum() else f"'{cell}"
