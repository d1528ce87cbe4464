-- Each of these returns no row if the lease is lost.

CREATE FUNCTION append_step(
    organisation bigint, run uuid, held_epoch int, step new_checkpoint,
    tokens_in bigint, tokens_out bigint
) RETURNS TABLE (checkpoint bigint, must_pause boolean, owner bigint, branch bigint)
LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    conversation uuid;
BEGIN
    UPDATE runtime_run SET steps = steps + 1, failures = 0, crashes = 0,
        input_tokens = input_tokens + tokens_in, output_tokens = output_tokens + tokens_out
    WHERE id = run AND epoch = held_epoch
    RETURNING owner_id, branch_id, conversation_id, paused INTO owner, branch, conversation, must_pause;
    IF FOUND THEN
        checkpoint := add_checkpoint(organisation, owner, conversation, branch, run, step);
        RETURN NEXT;
    END IF;
END $$;

CREATE TYPE new_call AS (
    id uuid, conversation uuid, tool text, effect text, arguments json, digest text
);

-- A reply with one call whose tool asks for no approval. The call starts in the same commit, unless
-- an admin has a rule for the tool or it may repeat an effect: then it is left to the gates.
CREATE FUNCTION enter_call(
    organisation bigint, run uuid, held_epoch int, step new_checkpoint,
    tokens_in bigint, tokens_out bigint, asked new_call
) RETURNS TABLE (checkpoint bigint, started timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    must_pause boolean;
    owner bigint;
    branch bigint;
BEGIN
    PERFORM FROM conversations_conversation WHERE id = asked.conversation FOR NO KEY UPDATE;
    SELECT * INTO checkpoint, must_pause, owner, branch
    FROM append_step(organisation, run, held_epoch, step, tokens_in, tokens_out);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF NOT must_pause AND NOT EXISTS (
        SELECT FROM approvals_rule WHERE organisation_id = organisation AND tool = asked.tool
    ) AND (asked.effect = 'read' OR NOT EXISTS (
        SELECT FROM runtime_toolcall WHERE conversation_id = asked.conversation AND unreported
        UNION ALL SELECT FROM runtime_toolcall
        WHERE conversation_id = asked.conversation AND may_have_happened
        UNION ALL SELECT FROM conversations_branch
        WHERE conversation_id = asked.conversation AND number > 1
    )) THEN
        started := agentstate_now();
    END IF;
    INSERT INTO runtime_toolcall (
        id, organisation_id, owner_id, conversation_id, branch_id, run_id, checkpoint_id, position,
        agent_version, tool, effect, arguments, digest, status, attempts, started_at,
        cache_hit, unreported
    ) VALUES (
        asked.id, organisation, owner, asked.conversation, branch, run, checkpoint, step.position + 1,
        step.agent_version, asked.tool, asked.effect, asked.arguments, asked.digest,
        CASE WHEN started IS NULL THEN 'pending' ELSE 'started' END, (started IS NOT NULL)::int,
        started, false, false
    );
    RETURN NEXT;
END $$;

-- A call's result with its audit event, whose outcome is the call's new status. If the run is to
-- stop, it does nothing and returns false.
CREATE FUNCTION close_call(
    organisation bigint, run uuid, held_epoch int, step new_checkpoint,
    conversation uuid, call uuid, event jsonb
) RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    must_stop boolean;
    closed record;
BEGIN
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    SELECT stop_requested INTO must_stop FROM runtime_run
    WHERE id = run AND epoch = held_epoch FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF NOT must_stop THEN
        UPDATE runtime_toolcall SET status = event ->> 'outcome', finished_at = agentstate_now()
        WHERE id = call RETURNING owner_id, branch_id, finished_at - started_at AS duration INTO closed;
        PERFORM record_event(jsonb_set(
            event, '{facts,duration_ms}', to_jsonb(round(extract(epoch FROM closed.duration) * 1000))
        ) || jsonb_build_object('checkpoint_id', add_checkpoint(
            organisation, closed.owner_id, conversation, closed.branch_id, run, step
        )));
    END IF;
    RETURN NEXT NOT must_stop;
END $$;
