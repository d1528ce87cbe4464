-- Saves a step and returns its checkpoint's id, or no row if the lease is lost.
CREATE FUNCTION append_step(
    organisation bigint, run uuid, held_epoch int, step new_checkpoint,
    tokens_in bigint, tokens_out bigint
) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    held record;
BEGIN
    PERFORM set_scope(organisation);
    UPDATE runtime_run SET steps = steps + 1, failures = 0, crashes = 0,
        input_tokens = input_tokens + tokens_in, output_tokens = output_tokens + tokens_out
    WHERE id = run AND epoch = held_epoch RETURNING owner_id, conversation_id, branch_id INTO held;
    IF FOUND THEN
        RETURN NEXT add_checkpoint(
            organisation, held.owner_id, held.conversation_id, held.branch_id, run, step
        );
    END IF;
END $$;
