-- No RETURNING: whoever writes an event may have no right to read it.
CREATE FUNCTION record_event(given jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    event record := jsonb_populate_record(NULL::audit_event, given);
BEGIN
    event.id := nextval('audit_event_id_seq');
    event.at := agentstate_now();
    INSERT INTO audit_event SELECT (event::audit_event).*;
    INSERT INTO audit_content (event_id, organisation_id, salt, body) VALUES (
        event.id, event.organisation_id, decode(given ->> 'salt', 'hex'), (given ->> 'body')::json
    );
    INSERT INTO audit_unsealed (event_id, organisation_id) VALUES (event.id, event.organisation_id);
END $$;
