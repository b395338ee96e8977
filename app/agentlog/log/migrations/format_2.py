"""Format 2: a paused run has a deadline."""

_DEADLINES = [
    "ALTER TABLE runs ADD COLUMN wakes_at {integer}",
    # A pause of format 1 lasts 7 days, and `finished_at` is when it began.
    "UPDATE runs SET wakes_at = finished_at + 604800000000 WHERE status = 'paused' AND status <> 'completed'",
    "CREATE INDEX runs_by_deadline ON runs (wakes_at, id) WHERE wakes_at IS NOT NULL",
]

SQLITE = [statement.format(integer="INTEGER") for statement in _DEADLINES]
POSTGRES = [statement.format(integer="bigint") for statement in _DEADLINES]
