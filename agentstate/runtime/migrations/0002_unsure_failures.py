from django.conf import settings
from django.db import migrations, models

ENTER_CALL = """
-- A failure that may have happened sends the call to the gates too.
CREATE OR REPLACE FUNCTION enter_call(
    organisation bigint, run uuid, held_epoch int,
    at_position int, version text, schema_version int, message json, change json, terms text,
    tokens_in bigint, tokens_out bigint,
    conversation uuid, owner bigint, branch bigint,
    call uuid, name text, its_effect text, its_arguments json, its_digest text
) RETURNS TABLE (checkpoint bigint, started timestamptz) LANGUAGE plpgsql AS $$
DECLARE
    scope text := set_scope(organisation);
    must_pause boolean;
BEGIN
    PERFORM FROM conversations_conversation WHERE id = conversation FOR NO KEY UPDATE;
    SELECT * INTO checkpoint, must_pause FROM append_step(
        organisation, run, held_epoch, at_position, version, schema_version, message, change, terms,
        tokens_in, tokens_out
    );
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF NOT must_pause AND NOT EXISTS (
        SELECT FROM approvals_rule WHERE organisation_id = organisation AND tool = name
    ) AND (its_effect = 'read' OR NOT EXISTS (
        SELECT FROM runtime_toolcall WHERE conversation_id = conversation AND unreported
        UNION ALL SELECT FROM runtime_toolcall
        WHERE conversation_id = conversation AND may_have_happened
        UNION ALL SELECT FROM conversations_branch
        WHERE conversation_id = conversation AND number > 1
    )) THEN
        started := agentstate_now();
    END IF;
    INSERT INTO runtime_toolcall (
        id, organisation_id, owner_id, conversation_id, branch_id, run_id, checkpoint_id, position,
        agent_version, tool, effect, arguments, digest, status, attempts, started_at,
        cache_hit, unreported
    ) VALUES (
        call, organisation, owner, conversation, branch, run, checkpoint, at_position + 1,
        version, name, its_effect, its_arguments, its_digest,
        CASE WHEN started IS NULL THEN 'pending' ELSE 'started' END, (started IS NOT NULL)::int,
        started, false, false
    );
    RETURN NEXT;
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_member_password_links"),
        ("approvals", "0002_retracted_votes"),
        ("conversations", "0002_branch_named_by"),
        ("runtime", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="toolcall",
            name="inherited_key",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="may_have_happened",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("may_have_happened", True)),
                fields=["conversation"],
                name="call_unsure",
            ),
        ),
        migrations.RunSQL(ENTER_CALL),
    ]
