-- The projector: the triggers of schema.sql, for a range of positions at once. A row is updated once for each range
-- and not for each event, because every further update of a row within one transaction costs more than the last.

-- PostgreSQL's JSON functions refuse an escaped NUL, wherever it stands.
CREATE FUNCTION parse_json(document text) RETURNS json LANGUAGE sql IMMUTABLE
RETURN replace(document, '\u0000', '\uffff')::json;

CREATE FUNCTION project_acceptances(low bigint, high bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH accepted AS (
        INSERT INTO runs (
            position, id, owner, company, agent, strategy, conversation, turn, call, subject, fingerprint, started_at)
        SELECT position, stream, coalesce(CASE origin WHEN 'operator' THEN on_behalf END, owner), company, agent,
            strategy, conversation, turn, call, subject, fingerprint, at
        FROM events, json_to_record(parse_json(envelope)) AS (
            origin text, on_behalf text, owner text, company text, agent text, strategy text, conversation text,
            turn bigint, call text, subject text, fingerprint text)
        WHERE position BETWEEN low AND high AND type = 'run.accepted'
        RETURNING position, owner, started_at / 86400000000 AS day
    )
    INSERT INTO quotas AS q
    SELECT owner, last_day, count(*) FILTER (WHERE day = last_day), count(*), count(*)
    FROM (SELECT *, first_value(day) OVER (PARTITION BY owner ORDER BY position DESC) AS last_day FROM accepted) AS a
    GROUP BY owner, last_day
    ON CONFLICT (owner) DO UPDATE SET
        today = excluded.today + CASE WHEN q.day = excluded.day THEN q.today ELSE 0 END, day = excluded.day,
        running = q.running + excluded.running, total = q.total + excluded.total;
END $$;

-- Of a run's pauses, resumptions and end, only the latest leaves a mark.
CREATE FUNCTION project_statuses(low bigint, high bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH latest AS (
        SELECT DISTINCT ON (stream) stream, type, at, envelope FROM events
        WHERE position BETWEEN low AND high AND type IN ('run.paused', 'run.resumed', 'run.ended')
        ORDER BY stream, seq DESC
    ), changed AS (
        UPDATE runs SET
            status = CASE type WHEN 'run.paused' THEN 'paused' WHEN 'run.resumed' THEN 'running' ELSE e.status END,
            finished_at = CASE WHEN type <> 'run.resumed' THEN at END,
            wakes_at = CASE WHEN type = 'run.paused' THEN coalesce(e.until, at + 604800000000) END,
            code = e.code, tokens = coalesce(e.tokens, 0), cost = coalesce(e.cost, 0)
        FROM latest,
            json_to_record(parse_json(envelope))
                AS e (status text, code text, tokens bigint, cost float8, until bigint),
            LATERAL (
                SELECT position, status FROM runs
                WHERE position = (SELECT position FROM events WHERE stream = latest.stream AND seq = 1) OFFSET 0
            ) AS was
        WHERE runs.position = was.position
        RETURNING owner, (runs.status = 'running')::int - (was.status = 'running')::int AS slots
    )
    UPDATE quotas SET running = running + slots
    FROM (SELECT owner, sum(slots) AS slots FROM changed GROUP BY owner) AS c WHERE quotas.owner = c.owner;
END $$;

-- Sessions, approvals and erasures, whose order matters, go one by one.
CREATE FUNCTION project_in_order(low bigint, high bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE e record;
BEGIN
    FOR e IN
        SELECT stream, seq, type, at, parse_json(envelope) AS facts FROM events
        WHERE position BETWEEN low AND high AND (
            type IN ('session.opened', 'session.extended', 'session.closed', 'stream.erased')
            OR type IN ('approval.requested', 'approval.decided')
            OR type IN ('hold.placed', 'hold.released')
            OR type = 'run.accepted' AND strpos(envelope, '"session"') > 0)
        ORDER BY position
    LOOP
        CASE e.type
        WHEN 'session.opened' THEN INSERT INTO sessions VALUES (e.stream, e.facts ->> 'conversation', e.at, e.at);
        WHEN 'session.extended' THEN UPDATE sessions SET last_active = e.at WHERE stream = e.stream;
        WHEN 'run.accepted' THEN UPDATE sessions SET last_active = e.at WHERE stream = e.facts ->> 'session';
        WHEN 'session.closed' THEN DELETE FROM sessions WHERE stream = e.stream;
        WHEN 'approval.requested' THEN
            INSERT INTO approvals VALUES (
                e.stream, (e.facts ->> 'request')::bigint, e.facts ->> 'app', e.at, (e.facts ->> 'until')::bigint);
        WHEN 'approval.decided' THEN
            DELETE FROM approvals WHERE run = e.stream AND request = (e.facts ->> 'request')::bigint;
            -- The range's later changes of status have been projected already, and they stand.
            UPDATE runs SET wakes_at = e.at
            WHERE position = (SELECT position FROM events WHERE stream = e.stream AND seq = 1)
                AND (e.facts ->> 'wakes')::boolean AND NOT EXISTS (
                    SELECT FROM events WHERE stream = e.stream AND seq > e.seq AND type IN ('run.resumed', 'run.ended'));
        WHEN 'hold.placed' THEN
            INSERT INTO holds VALUES (
                e.facts ->> 'hold', e.facts ->> 'target', e.facts ->> 'conversation', (e.facts ->> 'turn')::bigint)
            ON CONFLICT DO NOTHING;
        WHEN 'hold.released' THEN DELETE FROM holds WHERE (hold, target) = (e.facts ->> 'hold', e.facts ->> 'target');
        WHEN 'stream.erased' THEN
            IF EXISTS (
                SELECT 1 FROM runs, holds
                WHERE runs.position = (SELECT position FROM events WHERE stream = right(e.stream, 32) AND seq = 1) AND (
                    hold = 'subject' AND target = runs.subject OR hold = 'company' AND target = runs.company
                    OR hold = 'conversation' AND target = runs.conversation
                    OR holds.conversation = runs.conversation AND holds.turn >= runs.turn)
            ) THEN RAISE unique_violation USING MESSAGE = 'the run is held'; END IF;
            UPDATE runs SET erased = 1
            WHERE position = (SELECT position FROM events WHERE stream = e.stream AND seq = 1);
        END CASE;
    END LOOP;
END $$;

-- Its plans are made once, perhaps while the tables are empty, so they are held to the indexes.
CREATE FUNCTION project(low bigint, high bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off AS $$
BEGIN
    PERFORM project_acceptances(low, high), project_statuses(low, high), project_in_order(low, high);
END $$;

CREATE FUNCTION project_added() RETURNS trigger LANGUAGE plpgsql SET search_path = agentlog AS $$
DECLARE erasure record;
BEGIN
    PERFORM project(min(position), max(position)) FROM added;
    FOR erasure IN SELECT stream, seq FROM added WHERE type = 'stream.erased' LOOP
        UPDATE events SET payload = NULL, salt = NULL
        WHERE stream = erasure.stream AND seq < erasure.seq AND salt IS NOT NULL;
    END LOOP;
    RETURN NULL;
END $$;

CREATE TRIGGER project AFTER INSERT ON events REFERENCING NEW TABLE AS added EXECUTE FUNCTION project_added();
