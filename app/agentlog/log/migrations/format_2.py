"""Format 2: a paused run has a deadline, and the follower keeps the reports in place of triggers."""

# A pause of format 1 lasts 7 days, and `finished_at` is when it began.
_BOTH = [
    "CREATE INDEX holds_by_conversation ON holds (conversation)",
    "UPDATE runs SET wakes_at = finished_at + 604800000000 WHERE status = 'paused' AND status <> 'completed'",
    "CREATE INDEX runs_by_deadline ON runs (wakes_at, id) WHERE wakes_at IS NOT NULL",
    "CREATE INDEX notices_by_receiver ON notices (receiver, due, position)",
    "CREATE INDEX runs_by_fingerprint ON runs (fingerprint, started_at) WHERE fingerprint IS NOT NULL",
    "CREATE INDEX successes_by_position ON successes (position)",
    "CREATE INDEX approvals_by_time ON approvals (at, run, request)",
    "CREATE INDEX approvals_by_app ON approvals (app, at, run, request, until)",
    "CREATE INDEX runs_without_agent ON runs (started_at) WHERE agent IS NULL",
    "CREATE INDEX runs_ending_late ON runs (finished_at) WHERE finished_at / 3600000000 <> started_at / 3600000000",
    "CREATE INDEX runs_in_doubt ON runs (position) WHERE code = 'OUTCOME_UNKNOWN'",
    "CREATE INDEX conversations_by_time ON conversations (caller, latest)",
    # The triggers have kept these two up to the last event. The follower fills `successes` from the first.
    "INSERT INTO reports SELECT 'tallies', coalesce(max(position), 0) FROM events",
    "INSERT INTO reports SELECT 'health', coalesce(max(position), 0) FROM events",
]

SQLITE = [
    "DROP TRIGGER IF EXISTS agent_called",
    "ALTER TABLE runs ADD COLUMN wakes_at INTEGER",
    "ALTER TABLE runs ADD COLUMN subject TEXT",
    "ALTER TABLE runs ADD COLUMN fingerprint TEXT",
    "CREATE INDEX runs_by_subject ON runs (subject, started_at) WHERE subject IS NOT NULL",
    """CREATE TABLE approvals (
        run TEXT, request INTEGER, app TEXT NOT NULL, at INTEGER NOT NULL, until INTEGER NOT NULL,
        PRIMARY KEY (run, request)
    ) WITHOUT ROWID""",
    "CREATE TABLE reports (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID",
    """CREATE TABLE notices (
        position INTEGER PRIMARY KEY, receiver TEXT NOT NULL, attempts INTEGER NOT NULL, due INTEGER NOT NULL)""",
    "CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE successes (number INTEGER PRIMARY KEY, position INTEGER NOT NULL, run TEXT NOT NULL)",
    """CREATE TABLE spending (
        day INTEGER, app TEXT, company TEXT, agent TEXT, model TEXT, calls INTEGER NOT NULL,
        prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL, millis INTEGER NOT NULL,
        picos INTEGER NOT NULL, PRIMARY KEY (day, app, company, agent, model)) WITHOUT ROWID""",
    """CREATE TABLE holds (
        hold TEXT, target TEXT, conversation TEXT, turn INTEGER, PRIMARY KEY (hold, target)) WITHOUT ROWID""",
    """CREATE TABLE participants (
        agent_id TEXT, started INTEGER, run INTEGER, calls INTEGER NOT NULL, PRIMARY KEY (agent_id, started, run)
    ) WITHOUT ROWID""",
    """CREATE TABLE decisions (
        position INTEGER PRIMARY KEY, at INTEGER NOT NULL, run TEXT NOT NULL, actor TEXT NOT NULL
    )""",
    """CREATE TABLE conversations (
        caller TEXT, conversation TEXT, latest INTEGER NOT NULL, PRIMARY KEY (caller, conversation)
    ) WITHOUT ROWID""",
    "CREATE TABLE callers (app TEXT, caller TEXT, runs INTEGER NOT NULL, PRIMARY KEY (app, caller)) WITHOUT ROWID",
    *_BOTH,
]

POSTGRES = [
    "DROP FUNCTION project_calls, facts",
    "ALTER TABLE runs ADD COLUMN wakes_at bigint",
    'ALTER TABLE runs ADD COLUMN subject text COLLATE "C"',
    'ALTER TABLE runs ADD COLUMN fingerprint text COLLATE "C"',
    "CREATE INDEX runs_by_subject ON runs (subject, started_at, position) WHERE subject IS NOT NULL",
    """CREATE TABLE approvals (
        run text COLLATE "C", request bigint, app text COLLATE "C" NOT NULL, at bigint NOT NULL, until bigint NOT NULL,
        PRIMARY KEY (run, request)
    )""",
    'CREATE TABLE reports (name text COLLATE "C" PRIMARY KEY, position bigint NOT NULL)',
    """CREATE TABLE notices (
        position bigint PRIMARY KEY, receiver text COLLATE "C" NOT NULL, attempts bigint NOT NULL,
        due bigint NOT NULL)""",
    'CREATE TABLE marks (name text COLLATE "C" PRIMARY KEY, value bigint NOT NULL)',
    'CREATE TABLE successes (number bigint PRIMARY KEY, position bigint NOT NULL, run text COLLATE "C" NOT NULL)',
    """CREATE TABLE spending (
        day bigint, app text COLLATE "C", company text COLLATE "C", agent text COLLATE "C", model text COLLATE "C",
        calls bigint NOT NULL, prompt_tokens bigint NOT NULL, completion_tokens bigint NOT NULL,
        millis bigint NOT NULL, picos bigint NOT NULL, PRIMARY KEY (day, app, company, agent, model))""",
    """CREATE TABLE holds (
        hold text COLLATE "C", target text COLLATE "C", conversation text COLLATE "C", turn bigint,
        PRIMARY KEY (hold, target))""",
    """CREATE TABLE participants (
        agent_id text COLLATE "C", started bigint, run bigint, calls bigint NOT NULL,
        PRIMARY KEY (agent_id, started, run))""",
    """CREATE TABLE decisions (
        position bigint PRIMARY KEY, at bigint NOT NULL, run text COLLATE "C" NOT NULL,
        actor text COLLATE "C" NOT NULL
    )""",
    """CREATE TABLE conversations (
        caller text COLLATE "C", conversation text COLLATE "C", latest bigint NOT NULL,
        PRIMARY KEY (caller, conversation)
    )""",
    """CREATE TABLE callers (
        app text COLLATE "C", caller text COLLATE "C", runs bigint NOT NULL, PRIMARY KEY (app, caller)
    )""",
    'CREATE TABLE words (run bigint PRIMARY KEY, tokens text[] COLLATE "C" NOT NULL)',
    "ALTER TABLE words ALTER tokens SET STATISTICS 0",
    "CREATE INDEX words_by_token ON words USING gin (tokens)",
    *_BOTH,
]
