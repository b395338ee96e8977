-- Every write is one statement, mostly a call of one of these functions, and so one transaction that never waits for
-- its node. A node that is paused or cut off therefore holds no lock.

-- Writers take turns, each with all that its node had waiting. The lock is released only once the commit shows, so
-- positions are in commit order and have no gaps, the rows of `quotas` hold still, and no two nodes can deadlock.
CREATE FUNCTION take_turn() RETURNS void LANGUAGE plpgsql SET lock_timeout = '10s' AS $$
BEGIN PERFORM pg_advisory_xact_lock(x'616C6F67'::int); END $$;

-- Commits the events and returns nothing, unless some owner has used more of its quota than the node judged by.
-- Then it commits nothing, and returns what those owners have used.
CREATE FUNCTION append(
    me text, acquired text[], released text[], owners text[], days bigint[], todays bigint[], runnings bigint[],
    streams text[], seqs bigint[], types text[], versions bigint[], ats bigint[], envelopes text[],
    digests bytea[], hashes bytea[], salts bytea[], payloads bytea[]
) RETURNS SETOF quotas LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off AS $$
BEGIN
    PERFORM take_turn();
    IF NOT EXISTS (SELECT FROM nodes WHERE id = me AND expires > clock_timestamp()) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the lease of this node has run out';
    END IF;
    IF EXISTS (SELECT FROM leases WHERE run = ANY (streams) AND node <> me) THEN
        RAISE unique_violation USING MESSAGE = 'another node drives this run';
    END IF;
    RETURN QUERY
        SELECT q.* FROM unnest(owners, days, todays, runnings) AS judged (owner, day, today, running)
        JOIN quotas AS q ON q.owner = judged.owner
        WHERE q.running > judged.running OR (q.day, q.today) > (judged.day, judged.today);
    IF FOUND THEN RETURN; END IF;
    INSERT INTO events
    SELECT (SELECT coalesce(max(position), 0) FROM events) + n,
        stream, seq, type, version, at, envelope, digest, hash, salt, payload
    FROM unnest(streams, seqs, types, versions, ats, envelopes, digests, hashes, salts, payloads) WITH ORDINALITY
        AS e (stream, seq, type, version, at, envelope, digest, hash, salt, payload, n);
    DELETE FROM leases WHERE run = ANY (released);
    INSERT INTO leases SELECT unnest(acquired), me;
END $$;

-- The commit that replaces the master key. Any other node has the old key in memory, so none may be living.
CREATE FUNCTION append_with_secrets(
    me text, settled bigint, names text[], sealed bytea[], text, bigint, text, bigint, bigint, text, bytea, bytea,
    bytea, bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM take_turn();
    LOCK TABLE nodes, secrets IN EXCLUSIVE MODE;
    IF EXISTS (SELECT FROM nodes WHERE id <> me AND expires > clock_timestamp())
        OR settled <> (SELECT max(position) FROM events) THEN
        RAISE unique_violation USING MESSAGE = 'another node is at work';
    END IF;
    DELETE FROM secrets;
    INSERT INTO secrets SELECT unnest(names), unnest(sealed);
    INSERT INTO events VALUES (settled + 1, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14);
END $$;

-- Gives `me` every running run whose node has expired, and returns all of its runs, oldest first.
CREATE FUNCTION adopt(me text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM take_turn();
    DELETE FROM nodes WHERE expires <= clock_timestamp();
    UPDATE nodes SET serving = true WHERE id = me;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the lease of this node has run out';
    END IF;
    DELETE FROM leases WHERE node NOT IN (SELECT id FROM nodes);
    INSERT INTO leases SELECT id, me FROM runs WHERE status = 'running' ON CONFLICT DO NOTHING;
    RETURN QUERY
        SELECT id FROM runs JOIN leases ON run = id WHERE status = 'running' AND node = me ORDER BY started_at;
END $$;

-- Extends a node's lease, and returns its length. Only the database's clock decides when it has run out.
CREATE FUNCTION renew(me text, is_serving boolean) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE seconds float8 = greatest(1, coalesce(current_setting('agentlog.lease_seconds', true)::float8, 10));
BEGIN
    INSERT INTO nodes VALUES (me, is_serving, clock_timestamp() + make_interval(secs => seconds))
    ON CONFLICT (id) DO UPDATE SET expires = excluded.expires;
    RETURN seconds;
END $$;

CREATE FUNCTION rebuild(report_tables text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE report text;
BEGIN
    PERFORM take_turn();
    DELETE FROM runs; DELETE FROM quotas; DELETE FROM sessions; DELETE FROM holds; DELETE FROM approvals;
    PERFORM project(low, low + 49999) FROM generate_series(1, (SELECT max(position) FROM events), 50000) AS low;
    LOCK TABLE reports IN EXCLUSIVE MODE;  -- or a follower could commit between the deletion and the reset
    FOREACH report IN ARRAY report_tables LOOP EXECUTE format('DELETE FROM %I', report); END LOOP;
    UPDATE reports SET position = 0;
END $$;
