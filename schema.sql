-- The agentlog store, on SQLite. `events` is the record. Every other table but `secrets`, `notices` and `marks` is
-- derived from it, and `agentlog rebuild` makes it again.
-- Triggers keep `runs`, `quotas`, `sessions`, `approvals` and `holds` in the commit, since the engine depends on them.
-- The follower keeps the reports afterwards: see app/agentlog/log/reports.py.
-- Times are microseconds since 1970, UTC. The event types are in app/agentlog/log/events/.

PRAGMA application_id = 0x616C6F67;  -- "alog"
PRAGMA user_version = 2;             -- the format version

CREATE TABLE events (
    position INTEGER PRIMARY KEY,  -- the order in this store; never part of a hash or a cursor
    stream   TEXT NOT NULL,        -- a run's id, or a name such as 'catalog'
    seq      INTEGER NOT NULL,     -- 1, 2, 3, ... within the stream
    type     TEXT NOT NULL,
    version  INTEGER NOT NULL,     -- of the type
    at       INTEGER NOT NULL,
    envelope TEXT NOT NULL,        -- JSON: the facts that outlive erasure
    digest   BLOB NOT NULL,        -- SHA-256 of salt and payload
    hash     BLOB NOT NULL,        -- SHA-256 of the previous hash, the digest, and the columns from stream to envelope
    salt     BLOB,                 -- NULL once erased
    payload  BLOB,                 -- JSON, as UTF-8 bytes; NULL once erased
    UNIQUE (stream, seq)
);

CREATE TRIGGER events_are_never_deleted BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'events are never deleted'); END;

CREATE TRIGGER envelopes_never_change
BEFORE UPDATE OF position, stream, seq, type, version, at, envelope, digest, hash ON events
BEGIN SELECT RAISE(ABORT, 'events never change'); END;

CREATE TRIGGER payloads_change_only_by_erasure BEFORE UPDATE ON events
WHEN new.payload IS NOT NULL OR new.salt IS NOT NULL OR NOT EXISTS (
    SELECT 1 FROM events WHERE stream = old.stream AND type = 'stream.erased' AND seq > old.seq AND seq = (
        SELECT max(seq) FROM events WHERE stream = old.stream))
BEGIN SELECT RAISE(ABORT, 'events never change'); END;

-- Provider keys and hub tokens, encrypted under the master key.
CREATE TABLE secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);

-- Notices that are still owed, by the position of their event. `receiver` is an app's id, or a name with a colon.
CREATE TABLE notices (
    position INTEGER PRIMARY KEY, receiver TEXT NOT NULL, attempts INTEGER NOT NULL, due INTEGER NOT NULL);
CREATE INDEX notices_by_receiver ON notices (receiver, due, position);

-- How far notices and exported traces have come, their leases and holds, and which models begin with reasoning:
-- see app/agentlog/log/marks.py.
CREATE TABLE marks (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

-- One row per run. To find one by id, go through its first event: `events` is the index.
CREATE TABLE runs (
    position     INTEGER PRIMARY KEY,  -- of its first event
    id           TEXT NOT NULL,
    owner        TEXT NOT NULL,        -- the id of the app that it is charged to, or else its caller's name, with a colon
    company      TEXT,
    agent        TEXT,                 -- the id of the agent or team that was called, if one was
    strategy     TEXT NOT NULL,
    conversation TEXT NOT NULL,
    turn         INTEGER NOT NULL,
    call         TEXT,                 -- keyed digest of the MCP session and JSON-RPC id that started it
    status       TEXT NOT NULL DEFAULT 'running',  -- running, paused, completed, failed or cancelled
    code         TEXT,
    started_at   INTEGER NOT NULL,
    finished_at  INTEGER,              -- when it ended or, while it is paused, when it paused
    tokens       INTEGER NOT NULL DEFAULT 0,
    cost         REAL NOT NULL DEFAULT 0,
    erased       INTEGER NOT NULL DEFAULT 0,
    wakes_at     INTEGER,              -- while it is paused, the deadline of that wait
    subject      TEXT,                 -- keyed digest of whom it is about
    fingerprint  TEXT                  -- keyed digests of a chat completion's request: see app/agentlog/log/chats.py
);
CREATE UNIQUE INDEX runs_by_turn ON runs (conversation, turn);
CREATE INDEX runs_by_time ON runs (started_at);
CREATE INDEX runs_by_owner ON runs (owner, started_at);
CREATE INDEX runs_by_agent ON runs (agent, started_at) WHERE agent IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, started_at) WHERE status <> 'completed';
CREATE INDEX runs_by_strategy ON runs (strategy, started_at) WHERE strategy <> 'solo';
CREATE INDEX runs_by_deadline ON runs (wakes_at, id) WHERE wakes_at IS NOT NULL;
CREATE INDEX runs_by_subject ON runs (subject, started_at) WHERE subject IS NOT NULL;
CREATE INDEX runs_by_fingerprint ON runs (fingerprint, started_at) WHERE fingerprint IS NOT NULL;
CREATE INDEX runs_without_agent ON runs (started_at) WHERE agent IS NULL;
CREATE INDEX runs_ending_late ON runs (finished_at) WHERE finished_at / 3600000000 <> started_at / 3600000000;
CREATE INDEX runs_in_doubt ON runs (position) WHERE code = 'OUTCOME_UNKNOWN';

-- What each owner has used of its quota: runs accepted on the UTC day `day`, runs under way, and runs in all.
CREATE TABLE quotas (
    owner TEXT PRIMARY KEY, day INTEGER NOT NULL, today INTEGER NOT NULL, running INTEGER NOT NULL,
    total INTEGER NOT NULL
) WITHOUT ROWID;

-- The open sessions of the team API.
CREATE TABLE sessions (
    stream TEXT PRIMARY KEY, conversation TEXT NOT NULL, created_at INTEGER NOT NULL, last_active INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX sessions_by_use ON sessions (last_active);

-- The approvals that nobody has decided yet. `request` is the `seq` of the step that asks.
CREATE TABLE approvals (
    run TEXT, request INTEGER, app TEXT NOT NULL, at INTEGER NOT NULL, until INTEGER NOT NULL,
    PRIMARY KEY (run, request)
) WITHOUT ROWID;
CREATE INDEX approvals_by_time ON approvals (at, run, request);
CREATE INDEX approvals_by_app ON approvals (app, at, run, request, until);

-- The holds in force. That on a run has its conversation and turn, since it covers the earlier turns too.
CREATE TABLE holds (hold TEXT, target TEXT, conversation TEXT, turn INTEGER, PRIMARY KEY (hold, target)) WITHOUT ROWID;
CREATE INDEX holds_by_conversation ON holds (conversation);

-- How far the follower has come: the table `name` covers exactly the events up to `position`.
CREATE TABLE reports (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;

-- Ended runs, summed by the hour and by the day in which they ended: `hours` is 1 or 24, and `period` counts such
-- spans from 1970. `agent` is '' where none was named.
CREATE TABLE tallies (
    hours INTEGER, period INTEGER, owner TEXT, agent TEXT, runs INTEGER NOT NULL, errors INTEGER NOT NULL,
    ms REAL NOT NULL, slowest_ms REAL NOT NULL, tokens INTEGER NOT NULL, cost REAL NOT NULL,
    PRIMARY KEY (hours, period, owner, agent)
) WITHOUT ROWID;

-- Attempts to call each agent, by its id. Timeouts are among the errors.
CREATE TABLE health (
    agent TEXT PRIMARY KEY, calls INTEGER NOT NULL, errors INTEGER NOT NULL, timeouts INTEGER NOT NULL,
    ms REAL NOT NULL, prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL, cache_hits INTEGER NOT NULL
) WITHOUT ROWID;

-- The completed runs of the team API, numbered from 1 in the order of their ends, which are at `position`.
CREATE TABLE successes (number INTEGER PRIMARY KEY, position INTEGER NOT NULL, run TEXT NOT NULL);
CREATE INDEX successes_by_position ON successes (position);

-- Calls to models, by the day on which they ended, counted from 1970. `app` is the run's owner, and `agent` an id. The
-- cost is `millis` thousandths and `picos` trillionths: integers, so that sums are exact, and two, so that they fit.
CREATE TABLE spending (
    day INTEGER, app TEXT, company TEXT, agent TEXT, model TEXT, calls INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL,
    completion_tokens INTEGER NOT NULL, millis INTEGER NOT NULL, picos INTEGER NOT NULL,
    PRIMARY KEY (day, app, company, agent, model)
) WITHOUT ROWID;

-- The agents that took part in each run of a team. `started` and `run` are that run's `started_at` and `position`.
CREATE TABLE participants (
    agent_id TEXT, started INTEGER, run INTEGER, calls INTEGER NOT NULL, PRIMARY KEY (agent_id, started, run)
) WITHOUT ROWID;

-- Where people's approvals, rejections and reviews are, for the audit trail. Each is an event of its run's stream.
CREATE TABLE decisions (
    position INTEGER PRIMARY KEY, at INTEGER NOT NULL, run TEXT NOT NULL, actor TEXT NOT NULL
);

-- The conversations of the team API in which each caller has started a turn. `latest` is the position of their last.
CREATE TABLE conversations (
    caller TEXT, conversation TEXT, latest INTEGER NOT NULL, PRIMARY KEY (caller, conversation)
) WITHOUT ROWID;
CREATE INDEX conversations_by_time ON conversations (caller, latest);

-- The operator's callers who have started runs as each app.
CREATE TABLE callers (app TEXT, caller TEXT, runs INTEGER NOT NULL, PRIMARY KEY (app, caller)) WITHOUT ROWID;

-- The search index is in the tables `words_N`, which are made as the log grows: see app/agentlog/log/sqlite_index.py.

-- The projector: whatever is inserted here sets off the triggers below. `run` is the position of the stream's start.
CREATE VIEW projector (run, stream, type, at, envelope) AS
SELECT (SELECT position FROM events WHERE stream = e.stream AND seq = 1), stream, type, at, envelope
FROM events e ORDER BY position;

CREATE TRIGGER project AFTER INSERT ON events WHEN new.type NOT GLOB 'step.*'
BEGIN
    INSERT INTO projector
    VALUES ((SELECT position FROM events WHERE stream = new.stream AND seq = 1), new.stream, new.type, new.at, new.envelope);
END;

CREATE TRIGGER erase AFTER INSERT ON events WHEN new.type = 'stream.erased'
BEGIN UPDATE events SET payload = NULL, salt = NULL WHERE stream = new.stream AND seq < new.seq; END;

CREATE TRIGGER run_accepted INSTEAD OF INSERT ON projector WHEN new.type = 'run.accepted'
BEGIN
    INSERT INTO runs (
        position, id, owner, company, agent, strategy, conversation, turn, call, subject, fingerprint, started_at)
    VALUES (
        new.run, new.stream,
        coalesce(
            iif(json_extract(new.envelope, '$.origin') = 'operator', json_extract(new.envelope, '$.on_behalf'), NULL),
            json_extract(new.envelope, '$.owner')),
        json_extract(new.envelope, '$.company'),
        json_extract(new.envelope, '$.agent'), json_extract(new.envelope, '$.strategy'),
        json_extract(new.envelope, '$.conversation'), json_extract(new.envelope, '$.turn'),
        json_extract(new.envelope, '$.call'), json_extract(new.envelope, '$.subject'),
        json_extract(new.envelope, '$.fingerprint'), new.at);
    INSERT INTO quotas VALUES ((SELECT owner FROM runs WHERE position = new.run), new.at / 86400000000, 1, 1, 1)
    ON CONFLICT DO UPDATE SET
        today = iif(day = excluded.day, today + 1, 1), day = excluded.day, running = running + 1, total = total + 1;
    UPDATE sessions SET last_active = new.at WHERE stream = json_extract(new.envelope, '$.session');
END;

CREATE TRIGGER run_paused INSTEAD OF INSERT ON projector WHEN new.type = 'run.paused'
BEGIN
    UPDATE quotas SET running = running - 1 WHERE owner = (SELECT owner FROM runs WHERE position = new.run);
    UPDATE runs SET  -- a pause of format 1 names no deadline, and lasts 7 days
        status = 'paused', finished_at = new.at,
        wakes_at = coalesce(json_extract(new.envelope, '$.until'), new.at + 604800000000)
    WHERE position = new.run;
END;

CREATE TRIGGER run_resumed INSTEAD OF INSERT ON projector WHEN new.type = 'run.resumed'
BEGIN
    UPDATE quotas SET running = running + 1 WHERE owner = (SELECT owner FROM runs WHERE position = new.run);
    UPDATE runs SET status = 'running', finished_at = NULL, wakes_at = NULL WHERE position = new.run;
END;

CREATE TRIGGER run_ended INSTEAD OF INSERT ON projector WHEN new.type = 'run.ended'
BEGIN
    UPDATE quotas SET running = running - 1
    WHERE owner = (SELECT owner FROM runs WHERE position = new.run AND status = 'running');
    UPDATE runs SET
        status = json_extract(new.envelope, '$.status'), code = json_extract(new.envelope, '$.code'),
        finished_at = new.at, wakes_at = NULL,
        tokens = json_extract(new.envelope, '$.tokens'), cost = json_extract(new.envelope, '$.cost')
    WHERE position = new.run;
END;

CREATE TRIGGER approval_requested INSTEAD OF INSERT ON projector WHEN new.type = 'approval.requested'
BEGIN
    INSERT INTO approvals VALUES (
        new.stream, json_extract(new.envelope, '$.request'), json_extract(new.envelope, '$.app'), new.at,
        json_extract(new.envelope, '$.until'));
END;

CREATE TRIGGER approval_decided INSTEAD OF INSERT ON projector WHEN new.type = 'approval.decided'
BEGIN
    DELETE FROM approvals WHERE run = new.stream AND request = json_extract(new.envelope, '$.request');
    UPDATE runs SET wakes_at = new.at WHERE position = new.run AND json_extract(new.envelope, '$.wakes');
END;

CREATE TRIGGER session_opened INSTEAD OF INSERT ON projector WHEN new.type = 'session.opened'
BEGIN INSERT INTO sessions VALUES (new.stream, json_extract(new.envelope, '$.conversation'), new.at, new.at); END;

CREATE TRIGGER session_extended INSTEAD OF INSERT ON projector WHEN new.type = 'session.extended'
BEGIN UPDATE sessions SET last_active = new.at WHERE stream = new.stream; END;

CREATE TRIGGER session_closed INSTEAD OF INSERT ON projector WHEN new.type = 'session.closed'
BEGIN DELETE FROM sessions WHERE stream = new.stream; END;

CREATE TRIGGER hold_placed INSTEAD OF INSERT ON projector WHEN new.type = 'hold.placed'
BEGIN
    INSERT INTO holds VALUES (
        json_extract(new.envelope, '$.hold'), json_extract(new.envelope, '$.target'),
        json_extract(new.envelope, '$.conversation'), json_extract(new.envelope, '$.turn'))
    ON CONFLICT DO NOTHING;
END;

CREATE TRIGGER hold_released INSTEAD OF INSERT ON projector WHEN new.type = 'hold.released'
BEGIN
    DELETE FROM holds
    WHERE (hold, target) = (json_extract(new.envelope, '$.hold'), json_extract(new.envelope, '$.target'));
END;

-- A hold also keeps each stream whose name ends with the id of a held run.
CREATE TRIGGER stream_erased INSTEAD OF INSERT ON projector WHEN new.type = 'stream.erased'
BEGIN
    SELECT RAISE(ABORT, 'the run is held') WHERE EXISTS (
        SELECT 1 FROM runs, holds
        WHERE runs.position = (SELECT position FROM events WHERE stream = substr(new.stream, -32) AND seq = 1) AND (
            hold = 'subject' AND target = runs.subject OR hold = 'company' AND target = runs.company
            OR hold = 'conversation' AND target = runs.conversation
            OR holds.conversation = runs.conversation AND holds.turn >= runs.turn));
    UPDATE runs SET erased = 1 WHERE position = new.run;
END;
