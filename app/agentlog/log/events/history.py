"""The events of `--history`. Each history file has a name, which is a keyed digest of its path."""

from typing import NotRequired, TypedDict

from agentlog.log.event import EventType
from agentlog.log.events import Json, Nothing, OfRun

HISTORIES = "histories"


class HistoryName(TypedDict):
    name: str


class HistoryPath(TypedDict):
    file: str


class Numbering(TypedDict):
    records: int  # that were in the file already
    index: int  # the highest among them


class ImportedAs(TypedDict):
    index: int
    run: NotRequired[str]  # the record is of a run on this log, which holds its text


class Imported(TypedDict):
    record: Json


# Stream `histories`: where the files are, so that an erasure finds them.
HISTORY_LISTED = EventType[HistoryName, HistoryPath]("history.listed")

# Streams `history/{name}`, of one event: the runs that succeed after it belong to this history.
HISTORY_OPENED = EventType[Numbering, Nothing]("history.opened")

# Streams `history/{name}/imported`: what the file held when it was opened. Erasing one erases it in the file too.
HISTORY_IMPORTED = EventType[ImportedAs, Imported]("history.imported")

# Written only in format 1, and no longer read: the report `successes` gives the same order. The first followed
# `history.opened`, one for each run. The second, in `history/{name}/passed`, marked how far the log had been searched.
HISTORY_RECORDED = EventType[OfRun, Nothing]("history.recorded")
HISTORY_PASSED = EventType[OfRun, Nothing]("history.passed")
