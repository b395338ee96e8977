-- The agentlog store, on PostgreSQL. The tables before `words` are those of schema.sql, which explains them.
-- Text is compared by its bytes, as in SQLite, and payloads are `bytea`: `jsonb` would rewrite what was hashed.

-- IF NOT EXISTS would ask for the right to create a schema even of a user who has been given one.
DO $$ BEGIN IF to_regnamespace('agentlog') IS NULL THEN CREATE SCHEMA agentlog; END IF; END $$;

CREATE TABLE events (
    position bigint PRIMARY KEY,
    stream   text COLLATE "C" NOT NULL,
    seq      bigint NOT NULL,
    type     text COLLATE "C" NOT NULL,
    version  bigint NOT NULL,
    at       bigint NOT NULL,
    envelope text COLLATE "C" NOT NULL,
    digest   bytea NOT NULL,
    hash     bytea NOT NULL,
    salt     bytea,
    payload  bytea,
    UNIQUE (stream, seq)
);
-- The planner's statistics would keep samples, which erasure does not reach.
ALTER TABLE events ALTER payload SET STATISTICS 0, ALTER salt SET STATISTICS 0;

CREATE TABLE secrets (name text COLLATE "C" PRIMARY KEY, value bytea NOT NULL);

CREATE TABLE runs (
    position     bigint PRIMARY KEY,
    id           text COLLATE "C" NOT NULL,
    owner        text COLLATE "C" NOT NULL,
    company      text COLLATE "C",
    agent        text COLLATE "C",
    strategy     text COLLATE "C" NOT NULL,
    conversation text COLLATE "C" NOT NULL,
    turn         bigint NOT NULL,
    call         text COLLATE "C",
    status       text COLLATE "C" NOT NULL DEFAULT 'running',
    code         text COLLATE "C",
    started_at   bigint NOT NULL,
    finished_at  bigint,
    tokens       bigint NOT NULL DEFAULT 0,
    cost         float8 NOT NULL DEFAULT 0,
    erased       bigint NOT NULL DEFAULT 0,
    wakes_at     bigint,
    subject      text COLLATE "C",
    fingerprint  text COLLATE "C"
);
CREATE UNIQUE INDEX runs_by_turn ON runs (conversation, turn);
CREATE INDEX runs_by_time ON runs (started_at, position);
CREATE INDEX runs_by_owner ON runs (owner, started_at, position);
CREATE INDEX runs_by_agent ON runs (agent, started_at, position) WHERE agent IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, started_at, position) WHERE status <> 'completed';
CREATE INDEX runs_by_strategy ON runs (strategy, started_at, position) WHERE strategy <> 'solo';
CREATE INDEX runs_by_deadline ON runs (wakes_at, id) WHERE wakes_at IS NOT NULL;
CREATE INDEX runs_by_subject ON runs (subject, started_at, position) WHERE subject IS NOT NULL;
CREATE INDEX runs_by_fingerprint ON runs (fingerprint, started_at) WHERE fingerprint IS NOT NULL;
CREATE INDEX runs_without_agent ON runs (started_at) WHERE agent IS NULL;
CREATE INDEX runs_ending_late ON runs (finished_at) WHERE finished_at / 3600000000 <> started_at / 3600000000;
CREATE INDEX runs_in_doubt ON runs (position) WHERE code = 'OUTCOME_UNKNOWN';

CREATE TABLE quotas (
    owner text COLLATE "C" PRIMARY KEY, day bigint NOT NULL, today bigint NOT NULL, running bigint NOT NULL,
    total bigint NOT NULL
);

CREATE TABLE sessions (
    stream text COLLATE "C" PRIMARY KEY, conversation text COLLATE "C" NOT NULL, created_at bigint NOT NULL,
    last_active bigint NOT NULL
);
CREATE INDEX sessions_by_use ON sessions (last_active);

CREATE TABLE approvals (
    run text COLLATE "C", request bigint, app text COLLATE "C" NOT NULL, at bigint NOT NULL, until bigint NOT NULL,
    PRIMARY KEY (run, request)
);
CREATE INDEX approvals_by_time ON approvals (at, run, request);
CREATE INDEX approvals_by_app ON approvals (app, at, run, request, until);

CREATE TABLE holds (
    hold text COLLATE "C", target text COLLATE "C", conversation text COLLATE "C", turn bigint,
    PRIMARY KEY (hold, target)
);
CREATE INDEX holds_by_conversation ON holds (conversation);

CREATE TABLE notices (
    position bigint PRIMARY KEY, receiver text COLLATE "C" NOT NULL, attempts bigint NOT NULL, due bigint NOT NULL);
CREATE INDEX notices_by_receiver ON notices (receiver, due, position);

CREATE TABLE marks (name text COLLATE "C" PRIMARY KEY, value bigint NOT NULL);

CREATE TABLE reports (name text COLLATE "C" PRIMARY KEY, position bigint NOT NULL);

CREATE TABLE tallies (
    hours bigint, period bigint, owner text COLLATE "C", agent text COLLATE "C", runs bigint NOT NULL,
    errors bigint NOT NULL, ms float8 NOT NULL, slowest_ms float8 NOT NULL, tokens bigint NOT NULL,
    cost float8 NOT NULL,
    PRIMARY KEY (hours, period, owner, agent)
);

CREATE TABLE health (
    agent text COLLATE "C" PRIMARY KEY, calls bigint NOT NULL, errors bigint NOT NULL, timeouts bigint NOT NULL,
    ms float8 NOT NULL, prompt_tokens bigint NOT NULL, completion_tokens bigint NOT NULL, cache_hits bigint NOT NULL
);

CREATE TABLE successes (number bigint PRIMARY KEY, position bigint NOT NULL, run text COLLATE "C" NOT NULL);
CREATE INDEX successes_by_position ON successes (position);

CREATE TABLE spending (
    day bigint, app text COLLATE "C", company text COLLATE "C", agent text COLLATE "C", model text COLLATE "C",
    calls bigint NOT NULL, prompt_tokens bigint NOT NULL, completion_tokens bigint NOT NULL, millis bigint NOT NULL,
    picos bigint NOT NULL,
    PRIMARY KEY (day, app, company, agent, model)
);

CREATE TABLE participants (
    agent_id text COLLATE "C", started bigint, run bigint, calls bigint NOT NULL, PRIMARY KEY (agent_id, started, run)
);

CREATE TABLE decisions (
    position bigint PRIMARY KEY, at bigint NOT NULL, run text COLLATE "C" NOT NULL,
    actor text COLLATE "C" NOT NULL
);

CREATE TABLE conversations (
    caller text COLLATE "C", conversation text COLLATE "C", latest bigint NOT NULL,
    PRIMARY KEY (caller, conversation)
);
CREATE INDEX conversations_by_time ON conversations (caller, latest);

CREATE TABLE callers (
    app text COLLATE "C", caller text COLLATE "C", runs bigint NOT NULL, PRIMARY KEY (app, caller)
);

-- The search index: the tokens of the run at each position.
CREATE TABLE words (run bigint PRIMARY KEY, tokens text[] COLLATE "C" NOT NULL);
ALTER TABLE words ALTER tokens SET STATISTICS 0;
CREATE INDEX words_by_token ON words USING gin (tokens);

-- One row: the format version, and whether `agentlog migrate` has yet to finish.
CREATE TABLE format (version bigint NOT NULL, migrating boolean NOT NULL);

-- Each process that has the log open for writing. One that is `serving` takes requests and adopts runs.
CREATE TABLE nodes (id text COLLATE "C" PRIMARY KEY, serving boolean NOT NULL, expires timestamptz NOT NULL);

-- Which node drives each running run. A lease lasts as long as its node, so one renewal keeps them all.
CREATE TABLE leases (run text COLLATE "C" PRIMARY KEY, node text COLLATE "C" NOT NULL);
