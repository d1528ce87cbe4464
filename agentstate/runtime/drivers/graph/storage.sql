-- A hosted graph's checkpoint, under its lease. It returns no row if the lease is lost.
CREATE FUNCTION extend_hosted_thread(
    organisation bigint, run uuid, held_epoch int,
    conversation uuid, version text, steps_taken int, tokens_in bigint, tokens_out bigint, entries jsonb
) RETURNS SETOF json LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_scope(organisation);
    UPDATE runtime_run SET steps = steps + steps_taken,
        crashes = CASE steps_taken WHEN 0 THEN crashes ELSE 0 END,
        input_tokens = input_tokens + tokens_in, output_tokens = output_tokens + tokens_out
    WHERE id = run AND epoch = held_epoch;
    IF FOUND THEN
        RETURN QUERY SELECT json_agg(extend_thread(conversation, run, version, entry))
        FROM jsonb_array_elements(entries) entry;
    END IF;
END $$;
