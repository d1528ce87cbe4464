from django.db import migrations

# The functions that restated the gates, and the signatures that release 0.1's workers called.
DROP = """
DROP FUNCTION append_step(bigint, uuid, int, int, text, int, json, json, text, bigint, bigint);
DROP FUNCTION enter_call(
    bigint, uuid, int, int, text, int, json, json, text, bigint, bigint,
    uuid, bigint, bigint, uuid, text, text, json, text
);
DROP FUNCTION close_call(bigint, uuid, int, int, text, int, json, json, text, uuid, uuid, text, jsonb);
DROP FUNCTION append_step, enter_call, close_call;
DROP TYPE new_call;
"""
APPEND_STEP = """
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
"""
FENCE = """
DROP FUNCTION fence;
CREATE FUNCTION fence(organisation bigint, run uuid, held_epoch int, conversation uuid)
RETURNS TABLE (must_stop boolean, must_pause boolean) LANGUAGE plpgsql AS $$ BEGIN
    PERFORM set_scope(organisation);
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    RETURN QUERY SELECT stop_requested, paused FROM runtime_run
    WHERE id = run AND epoch = held_epoch FOR NO KEY UPDATE;
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [("runtime", "0011_stopped_by")]

    operations = [migrations.RunSQL([DROP, APPEND_STEP, FENCE])]
