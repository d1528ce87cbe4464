-- What a step adds. JSON travels as text here, because `json` cannot be unpacked if it holds a NUL.
CREATE TYPE new_checkpoint AS (
    position int, state_version int, payload text, state_change text, terms text,
    agent_version text, covers int, imported boolean, created_at timestamptz
);

-- Every new checkpoint is written here, with its search terms.
CREATE FUNCTION add_checkpoint(
    organisation bigint, owner bigint, conversation uuid, branch bigint, run uuid, step new_checkpoint
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- RETURNING would have the row checked against the policies for reading as well.
    checkpoint bigint := nextval('conversations_checkpoint_id_seq');
BEGIN
    INSERT INTO conversations_checkpoint (
        id, organisation_id, owner_id, branch_id, run_id, position, state_version,
        payload, state_change, agent_version, covers, imported, created_at
    ) VALUES (
        checkpoint, organisation, owner, branch, run, step.position, step.state_version,
        step.payload::json, step.state_change::json, step.agent_version, step.covers, step.imported,
        coalesce(step.created_at, agentstate_now())
    );
    IF step.terms <> '' THEN
        INSERT INTO conversations_passage (
            checkpoint_id, organisation_id, owner_id, conversation_id, at, terms
        ) VALUES (
            checkpoint, organisation, owner, conversation, coalesce(step.created_at, agentstate_now()),
            array_to_tsvector(string_to_array(step.terms, ' '))
        );
    END IF;
    RETURN checkpoint;
END $$;
