import datetime
import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.contrib.postgres.search
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.exact
import agentstate.core.policies

FUNCTIONS = """
CREATE FUNCTION scope_conversations() RETURNS uuid[]
STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    IF scope_member() IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT content_object_id FROM conversations_membershare
        WHERE user_id = (SELECT scope_member())
        UNION SELECT content_object_id FROM conversations_groupshare
        WHERE group_id = ANY ((SELECT scope_groups())::int[])
    );
END $$;

CREATE FUNCTION add_checkpoint(
    organisation bigint, owner bigint, conversation uuid, branch bigint, run uuid,
    at_position int, version text, schema_version int, message json, change json, terms text,
    is_imported boolean DEFAULT false
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- RETURNING would have the row checked against the policies for reading as well.
    checkpoint bigint := nextval('conversations_checkpoint_id_seq');
BEGIN
    INSERT INTO conversations_checkpoint (
        id, organisation_id, owner_id, branch_id, run_id, position, agent_version, state_version,
        payload, state_change, imported
    ) VALUES (
        checkpoint, organisation, owner, branch, run, at_position, version, schema_version,
        message, change, is_imported
    );
    IF terms <> '' THEN
        INSERT INTO conversations_passage (
            checkpoint_id, organisation_id, owner_id, conversation_id, terms
        ) VALUES (
            checkpoint, organisation, owner, conversation,
            array_to_tsvector(string_to_array(terms, ' '))
        );
    END IF;
    RETURN checkpoint;
END $$;

-- Gives the numbers of the entry's parts; "stale" if what it builds on is gone; or NULL, having done
-- nothing, if the thread must first be made or thawed, or its chat must branch.
CREATE FUNCTION extend_thread(conversation uuid, run uuid, version text, entry jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    thread record;
    earlier record;
    item jsonb;
    numbers int[] := '{}';
    part int;
    shown bigint;
    is_head boolean := entry -> 'is_head';
    said jsonb := entry -> 'said';
    branch bigint := entry -> 'branch';
    place int := entry -> 'position';
BEGIN
    SELECT * INTO thread FROM conversations_thread WHERE conversation_id = conversation;
    IF NOT FOUND THEN
        RETURN CASE WHEN entry -> 'uses' <> '[]' THEN '"stale"'::jsonb END;
    END IF;
    IF is_head THEN
        SELECT * INTO earlier FROM conversations_threadentry e WHERE thread_id = thread.id
            AND namespace = entry ->> 'namespace' AND key = entry ->> 'parent' AND e.is_head;
        IF NOT FOUND AND entry -> 'uses' <> '[]' THEN
            RETURN '"stale"';
        END IF;
        branch := coalesce(branch, earlier.branch_id, thread.branch_id);
        place := coalesce(place, earlier.position, thread.position);
        SELECT * INTO earlier FROM conversations_threadentry e WHERE thread_id = thread.id
            AND namespace = entry ->> 'namespace' AND key = entry ->> 'key' AND e.is_head;
        IF FOUND THEN  -- It is sent again, so the chat has its messages.
            SELECT '[]', earlier.branch_id, earlier.position INTO said, branch, place;
        ELSIF run IS NULL AND said <> '[]' AND EXISTS (
            SELECT FROM conversations_checkpoint WHERE branch_id = branch AND position = place + 1
        ) THEN
            RETURN NULL;
        END IF;
    END IF;

    FOR item IN SELECT jsonb_array_elements(entry -> 'parts') LOOP
        SELECT number INTO part FROM conversations_threadpart
        WHERE thread_id = thread.id AND digest = (item ->> 'digest')::uuid;
        IF NOT FOUND THEN
            IF (item -> 'listed')::boolean THEN
                SELECT greatest(max(number), 0) + 1 INTO part
                FROM conversations_threadpart WHERE thread_id = thread.id;
            ELSE
                SELECT least(min(number), 0) - 1 INTO part
                FROM conversations_threadpart WHERE thread_id = thread.id;
            END IF;
            INSERT INTO conversations_threadpart (
                organisation_id, owner_id, thread_id, number, digest, content
            ) VALUES (
                thread.organisation_id, thread.owner_id, thread.id, part,
                (item ->> 'digest')::uuid, decode(item ->> 'hex', 'hex')
            );
        END IF;
        numbers := numbers || part;
    END LOOP;

    FOR item IN SELECT jsonb_array_elements(said) WHERE is_head LOOP
        place := place + 1;
        shown := add_checkpoint(
            thread.organisation_id, thread.owner_id, conversation, branch, run, place, version, 1,
            (item ->> 'payload')::json, NULL, item ->> 'terms', run IS NULL
        );
        UPDATE conversations_threadpart SET checkpoint_id = shown, cut_at = (item -> 'at')::int,
            content = overlay(content PLACING '' FROM (item -> 'at')::int + 1 FOR (item -> 'length')::int)
        WHERE thread_id = thread.id AND number = numbers[(item -> 'part')::int + 1]
            AND checkpoint_id IS NULL;
    END LOOP;
    IF shown IS NOT NULL AND run IS NULL THEN
        UPDATE conversations_thread SET branch_id = branch, position = place WHERE id = thread.id;
        UPDATE conversations_conversation
        SET updated_at = agentstate_now(), used_at = agentstate_now(), current_branch_id = branch,
            title = CASE title WHEN '' THEN coalesce(entry ->> 'title', '') ELSE title END,
            title_terms = CASE title WHEN '' THEN coalesce(entry ->> 'title_terms', '') ELSE title_terms END
        WHERE id = conversation AND (title = '' OR updated_at < agentstate_now() - interval '10s');
    END IF;

    IF is_head THEN
        IF earlier.id IS NOT NULL THEN
            DELETE FROM conversations_threadentry WHERE id = earlier.id;
        END IF;
    END IF;
    INSERT INTO conversations_threadentry (
        organisation_id, owner_id, thread_id, is_head, namespace, key, parent, run,
        uses, added, body, branch_id, position
    ) VALUES (
        thread.organisation_id, thread.owner_id, thread.id, is_head,
        entry ->> 'namespace', entry ->> 'key', entry ->> 'parent', entry ->> 'run',
        translate(entry ->> 'uses', '[]', '{}')::int[], numbers, (entry ->> 'body')::json,
        CASE WHEN is_head THEN branch END, CASE WHEN is_head THEN place END
    );
    RETURN to_jsonb(numbers);
END $$;

CREATE FUNCTION extend_threads(organisation bigint, conversation uuid, entries jsonb)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    is_warm boolean;
BEGIN
    PERFORM set_scope(organisation);
    SELECT cold_file = '' INTO is_warm FROM conversations_conversation
    WHERE id = conversation FOR NO KEY UPDATE;
    RETURN coalesce(json_agg(
        CASE WHEN is_warm IS NOT false THEN extend_thread(conversation, NULL, '', entry) END
    ), '[]') FROM jsonb_array_elements(entries) entry;
END $$;

CREATE FUNCTION scope_branches() RETURNS bigint[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    IF scope_member() IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(
        SELECT id FROM conversations_branch
        WHERE conversation_id = ANY ((SELECT scope_conversations())::uuid[])
    );
END $$;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("auth", "0012_alter_user_first_name_max_length"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RunSQL(FUNCTIONS),
        migrations.CreateModel(
            name="Branch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("name", models.CharField(blank=True, max_length=100)),
                ("fork_position", models.PositiveIntegerField(default=0)),
                ("ancestry", models.JSONField(default=list)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="conversations.branch",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="branch_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="branch_shared",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("agent", models.CharField(blank=True, max_length=64)),
                ("title", models.CharField(blank=True, max_length=200)),
                ("title_terms", models.TextField(blank=True)),
                ("metadata", agentstate.core.exact.ExactField(null=True)),
                ("private", models.BooleanField(default=False)),
                ("shared", models.BooleanField(default=False)),
                ("pinned", models.BooleanField(default=False)),
                ("archived", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("updated_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("used_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("expires_at", models.DateTimeField(null=True)),
                ("legal_hold", models.BooleanField(default=False)),
                ("cold_file", models.TextField(blank=True)),
                ("import_key", models.CharField(blank=True, max_length=100)),
                (
                    "current_branch",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="conversations.branch",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="conversations",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "permissions": [("read", "Can read"), ("take_part", "Can take part")],
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["owner", "updated_at", "id"], name="conversation_recent"),
                    models.Index(
                        condition=models.Q(("pinned", True)),
                        fields=["owner"],
                        name="conversation_pinned",
                    ),
                    models.Index(fields=["organisation", "used_at"], name="conversation_idle"),
                    models.Index(
                        condition=models.Q(("expires_at", None), _negated=True),
                        fields=["expires_at"],
                        name="conversation_expiry",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="conversation_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="conversation_shared",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("import_key", ""), _negated=True),
                        fields=("owner", "import_key"),
                        name="imported_once",
                    ),
                ],
            },
        ),
        migrations.AddField(
            model_name="branch",
            name="conversation",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="branches",
                to="conversations.conversation",
            ),
        ),
        migrations.CreateModel(
            name="Artifact",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=32)),
                ("reference", agentstate.core.exact.ExactField()),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "added_by",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="artifacts",
                        to="conversations.conversation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="artifact_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="artifact_shared",
                    ),
                    models.UniqueConstraint(fields=("conversation", "key"), name="artifact_key"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Discard",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="discard_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="GroupShare",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="group_shares",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.group"),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "permission",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to="auth.permission"
                    ),
                ),
            ],
            options={
                "abstract": False,
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="groupshare_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND group_id = ANY ((SELECT scope_groups())::int[])",
                        command="SELECT",
                        name="groupshare_shared",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Import",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                        ],
                        default="queued",
                        max_length=9,
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("progress", models.FloatField(default=0)),
                ("added", models.PositiveIntegerField(default=0)),
                ("updated", models.PositiveIntegerField(default=0)),
                ("unchanged", models.PositiveIntegerField(default=0)),
                ("broken", models.PositiveIntegerField(default=0)),
                ("problems", models.JSONField(default=list)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("due_at", models.DateTimeField(null=True)),
                ("claims", models.PositiveIntegerField(default=0)),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at", None), _negated=True),
                        fields=["due_at"],
                        name="import_due",
                    )
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="import_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="MemberShare",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="member_shares",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "permission",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to="auth.permission"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "abstract": False,
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="membershare_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND user_id = (SELECT scope_member())",
                        command="SELECT",
                        name="membershare_shared",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                ("checkpoint_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("terms", django.contrib.postgres.search.SearchVectorField()),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    django.contrib.postgres.indexes.GinIndex(
                        fields=["terms"], gin_pending_list_limit=512, name="passage_terms"
                    ),
                    models.Index(fields=["owner", "at", "checkpoint_id"], name="passage_recent"),
                    models.Index(fields=["conversation"], name="passage_by_conversation"),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR conversation_id = ANY ((SELECT scope_conversations())::uuid[]))",
                        command="INSERT",
                        name="passage_write",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR conversation_id = ANY ((SELECT scope_conversations())::uuid[])) AND terms @@ nullif(current_setting('agentstate.search', true), '')::tsquery",
                        command="ALL",
                        name="passage_search",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Prompt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=32)),
                ("body", agentstate.core.exact.ExactField()),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="prompts",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="prompt_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="prompt_shared",
                    ),
                    models.UniqueConstraint(
                        fields=("conversation", "digest"), name="prompt_digest"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Retention",
            fields=[
                (
                    "organisation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="accounts.organisation",
                    ),
                ),
                ("cold_after", models.DurationField(null=True)),
                ("delete_after", models.DurationField(null=True)),
                ("ephemeral_for", models.DurationField(default=datetime.timedelta(days=1))),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="retention_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Thread",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(blank=True)),
                ("branch_id", models.BigIntegerField(null=True)),
                ("position", models.PositiveIntegerField(default=0, null=True)),
                (
                    "conversation",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="thread",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["owner", "id"], name="thread_by_owner")],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="thread_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ThreadEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("branch_id", models.BigIntegerField(null=True)),
                ("position", models.PositiveIntegerField(null=True)),
                ("is_head", models.BooleanField()),
                ("namespace", models.TextField(db_collation="C")),
                ("key", models.TextField(db_collation="C")),
                ("parent", models.TextField(blank=True)),
                ("run", models.TextField(blank=True)),
                (
                    "uses",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), size=None
                    ),
                ),
                (
                    "added",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), size=None
                    ),
                ),
                ("body", agentstate.core.exact.ExactField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="entries",
                        to="conversations.thread",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["thread", "namespace", "key"], name="entry_by_key"),
                    models.Index(
                        condition=models.Q(("run", ""), _negated=True),
                        fields=["owner", "run"],
                        name="entry_by_run",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="threadentry_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ThreadPart",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "thread_id",
                        "number",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("checkpoint_id", models.BigIntegerField(null=True)),
                ("digest", models.UUIDField()),
                ("cut_at", models.PositiveIntegerField(null=True)),
                ("number", models.IntegerField()),
                ("content", models.BinaryField()),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="conversations.thread",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="threadpart_scope",
                    ),
                    models.UniqueConstraint(fields=("thread", "digest"), name="part_stored_once"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("run_id", models.UUIDField(null=True)),
                ("position", models.IntegerField()),
                ("covers", models.IntegerField(null=True)),
                ("state_version", models.SmallIntegerField(db_default=1)),
                ("imported", models.BooleanField(db_default=False)),
                ("agent_version", models.CharField(blank=True, max_length=64)),
                ("payload", agentstate.core.exact.ExactField()),
                ("state_change", agentstate.core.exact.ExactField(null=True)),
                (
                    "branch",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="checkpoints",
                        to="conversations.branch",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("covers", None), _negated=True),
                        fields=["branch", "position"],
                        name="checkpoint_summary",
                    )
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="checkpoint_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND branch_id = ANY ((SELECT scope_branches())::bigint[])",
                        command="SELECT",
                        name="checkpoint_shared",
                    ),
                    models.UniqueConstraint(
                        fields=("branch", "position"), name="checkpoint_position"
                    ),
                ],
            },
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="checkpoint",
            trigger=pgtrigger.compiler.Trigger(
                name="immutable",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="47a884d294cacdaf1ea8d6f01d49d93c51b1101e",
                    operation="UPDATE",
                    pgid="pgtrigger_immutable_860bb",
                    table="conversations_checkpoint",
                    when="BEFORE",
                ),
            ),
        ),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(fields=["conversation", "fork_position"], name="branch_forks"),
        ),
        migrations.AddConstraint(
            model_name="branch",
            constraint=models.UniqueConstraint(
                fields=("conversation", "number"), name="branch_number"
            ),
        ),
        migrations.AlterUniqueTogether(
            name="groupshare",
            unique_together={("group", "permission", "content_object")},
        ),
        migrations.AlterUniqueTogether(
            name="membershare",
            unique_together={("user", "permission", "content_object")},
        ),
    ]
