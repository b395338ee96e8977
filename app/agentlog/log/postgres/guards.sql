-- What the database refuses: changes to events, and writes from a release that is older than the store's format.

CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE integrity_constraint_violation USING MESSAGE = TG_ARGV[0]; END $$;

CREATE TRIGGER events_are_never_deleted BEFORE DELETE OR TRUNCATE ON events
EXECUTE FUNCTION refuse('events are never deleted');

CREATE TRIGGER envelopes_never_change
BEFORE UPDATE OF position, stream, seq, type, version, at, envelope, digest, hash ON events
EXECUTE FUNCTION refuse('events never change');

CREATE FUNCTION is_erased(text, bigint) RETURNS boolean LANGUAGE sql SET search_path = agentlog AS $$
    SELECT type = 'stream.erased' AND seq > $2 FROM events WHERE stream = $1 ORDER BY seq DESC LIMIT 1 $$;

CREATE TRIGGER payloads_change_only_by_erasure BEFORE UPDATE ON events FOR EACH ROW
WHEN (new.payload IS NOT NULL OR new.salt IS NOT NULL OR NOT is_erased(old.stream, old.seq))
EXECUTE FUNCTION refuse('events never change');

-- Each connection states the newest format that it knows, except those of the release with format 1. A node checks the
-- format when it starts, but it may have been paused or cut off while another upgraded the store.
CREATE FUNCTION check_format() RETURNS void LANGUAGE plpgsql SET search_path = agentlog AS $$
BEGIN
    IF coalesce(nullif(current_setting('agentlog.format', true), '')::bigint, 1) < (SELECT version FROM format) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the store has a newer format now: upgrade agentlog';
    END IF;
END $$;

CREATE FUNCTION refuse_old_release() RETURNS trigger LANGUAGE plpgsql SET search_path = agentlog AS $$
BEGIN PERFORM check_format(); RETURN NULL; END $$;

-- Without a row in `nodes`, a node can neither append nor adopt. The other tables are written without a lease.
CREATE TRIGGER old_releases_get_no_lease BEFORE INSERT ON nodes EXECUTE FUNCTION refuse_old_release();
CREATE TRIGGER old_releases_change_no_secret BEFORE INSERT OR UPDATE OR DELETE ON secrets
EXECUTE FUNCTION refuse_old_release();
CREATE TRIGGER old_releases_follow_nothing BEFORE INSERT OR UPDATE ON reports EXECUTE FUNCTION refuse_old_release();
CREATE TRIGGER old_releases_rebuild_nothing BEFORE DELETE ON runs EXECUTE FUNCTION refuse_old_release();
