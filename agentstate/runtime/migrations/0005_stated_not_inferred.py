import pgtrigger.compiler
import pgtrigger.migrations
from django.db import migrations, models

FUNCTIONS = """
DROP FUNCTION append_step, enter_call, close_call;
DROP FUNCTION add_checkpoint(bigint, bigint, uuid, bigint, uuid, int, text, int, json, json, text, boolean);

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

CREATE FUNCTION append_step(bigint, uuid, int, int, text, int, json, json, text, bigint, bigint)
RETURNS TABLE (checkpoint bigint, must_pause boolean) LANGUAGE sql AS $$
    SELECT checkpoint, must_pause
    FROM append_step($1, $2, $3, ROW($4, $6, $7::text, $8::text, $9, $5, NULL, false, NULL), $10, $11)
$$;

CREATE FUNCTION enter_call(
    bigint, uuid, int, int, text, int, json, json, text, bigint, bigint,
    uuid, bigint, bigint, uuid, text, text, json, text
) RETURNS TABLE (checkpoint bigint, started timestamptz) LANGUAGE sql AS $$
    SELECT * FROM enter_call(
        $1, $2, $3, ROW($4, $6, $7::text, $8::text, $9, $5, NULL, false, NULL), $10, $11,
        ROW($15, $12, $16, $17, $18, $19)
    )
$$;

CREATE FUNCTION close_call(bigint, uuid, int, int, text, int, json, json, text, uuid, uuid, text, jsonb)
RETURNS SETOF boolean LANGUAGE sql AS $$
    SELECT close_call($1, $2, $3, ROW($4, $6, $7::text, $8::text, $9, $5, NULL, false, NULL), $10, $11, $13)
$$;
"""

# Until now, these four facts could only be told from other columns or from sentences.
FILL = """
SELECT set_config('agentstate.organisation', '*', true);
UPDATE runtime_run SET kind = 'program' WHERE declaration IS NOT NULL;
UPDATE runtime_run SET backing_off = true WHERE status = 'waiting' AND detail LIKE '%Trying again.';
UPDATE runtime_toolcall SET confirms_repeat = true FROM approvals_approvalrequest request
WHERE request.id = confirmation_id AND request.reason::text ~ '^"This (conversation has already done|was tried and failed|may have been done here).* Do it again[?]"$';
UPDATE runtime_toolcall call SET stopped = true WHERE unreported OR status = 'cancelled' AND NOT EXISTS (
    SELECT FROM conversations_checkpoint WHERE (branch_id, position) = (call.branch_id, call.position)
        AND payload::text LIKE '%"Not run. The user withdrew the request.%'
);
"""


class Migration(migrations.Migration):
    dependencies = [
        ("conversations", "0004_one_checkpoint_writer"),
        ("runtime", "0004_fair_leases"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="backing_off",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="run",
            name="kind",
            field=models.CharField(
                choices=[("agent", "Agent"), ("program", "Program")],
                db_default="agent",
                default="agent",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="confirms_repeat",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="stopped",
            field=models.BooleanField(db_default=False, default=False),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="run",
            trigger=pgtrigger.compiler.Trigger(
                name="kind_for_release_0_1",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (NEW.declaration IS NOT NULL)",
                    func="NEW.kind := 'program'; RETURN NEW;",
                    hash="4773fc803c1043609746eb5e210b81fe5c21b41f",
                    operation="INSERT",
                    pgid="pgtrigger_kind_for_release_0_1_98d7c",
                    table="runtime_run",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="toolcall",
            trigger=pgtrigger.compiler.Trigger(
                name="transitions",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="\n            IF concat_ws(' ', OLD.status, NEW.status, NEW.effect) NOT IN ('pending cancelled ', 'pending cancelled idempotent', 'pending cancelled once', 'pending cancelled read', 'pending cancelled transactional', 'pending expired ', 'pending expired idempotent', 'pending expired once', 'pending expired read', 'pending expired transactional', 'pending failed ', 'pending failed idempotent', 'pending failed once', 'pending failed read', 'pending failed transactional', 'pending rejected ', 'pending rejected idempotent', 'pending rejected once', 'pending rejected read', 'pending rejected transactional', 'pending started ', 'pending started idempotent', 'pending started once', 'pending started read', 'pending started transactional', 'pending succeeded read', 'started cancelled ', 'started cancelled read', 'started cancelled transactional', 'started failed ', 'started failed idempotent', 'started failed once', 'started failed read', 'started failed transactional', 'started pending ', 'started pending idempotent', 'started pending once', 'started pending read', 'started pending transactional', 'started started ', 'started started idempotent', 'started started read', 'started started transactional', 'started succeeded ', 'started succeeded idempotent', 'started succeeded once', 'started succeeded read', 'started succeeded transactional', 'started unknown idempotent', 'started unknown once', 'unknown failed ', 'unknown failed idempotent', 'unknown failed once', 'unknown failed read', 'unknown failed transactional', 'unknown started idempotent', 'unknown succeeded ', 'unknown succeeded idempotent', 'unknown succeeded once', 'unknown succeeded read', 'unknown succeeded transactional', 'unknown unknown ', 'unknown unknown idempotent', 'unknown unknown once', 'unknown unknown read', 'unknown unknown transactional') THEN\n                RAISE EXCEPTION 'This call cannot go from % to %.', OLD.status, NEW.status;\n            END IF;\n            RETURN NEW;\n        ",
                    hash="9149da8ce068b194746e17353c33cec00f068f81",
                    operation='UPDATE OF "status"',
                    pgid="pgtrigger_transitions_472ba",
                    table="runtime_toolcall",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.RunSQL(FUNCTIONS),
        migrations.RunSQL(FILL),
    ]
