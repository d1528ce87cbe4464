import datetime
import uuid

import django.contrib.postgres.indexes
import django.contrib.postgres.search
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import accounts.clock
import accounts.policies
import audit.exact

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
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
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
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("agent", models.CharField(blank=True, max_length=64)),
                ("title", models.CharField(blank=True, max_length=200)),
                ("title_terms", models.TextField(blank=True)),
                ("pinned", models.BooleanField(default=False)),
                ("archived", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("updated_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("used_at", models.DateTimeField(db_default=accounts.clock.Now())),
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
                ("reference", audit.exact.ExactField()),
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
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
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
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
            },
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                ("checkpoint_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=accounts.clock.Now())),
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
                ("body", audit.exact.ExactField()),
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
                    accounts.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="retention_scope",
                    )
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
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("run_id", models.UUIDField(null=True)),
                ("position", models.PositiveIntegerField()),
                ("covers", models.PositiveIntegerField(null=True)),
                ("state_version", models.PositiveSmallIntegerField(db_default=1)),
                ("imported", models.BooleanField(db_default=False)),
                ("agent_version", models.CharField(blank=True, max_length=64)),
                ("payload", audit.exact.ExactField()),
                ("state_change", audit.exact.ExactField(null=True)),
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
                    accounts.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="checkpoint_scope",
                    ),
                    accounts.policies.Policy(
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
            model_name="conversation",
            index=models.Index(fields=["owner", "updated_at", "id"], name="conversation_recent"),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(
                condition=models.Q(("pinned", True)), fields=["owner"], name="conversation_pinned"
            ),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(fields=["organisation", "used_at"], name="conversation_idle"),
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(
                condition=models.Q(("expires_at", None), _negated=True),
                fields=["expires_at"],
                name="conversation_expiry",
            ),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="conversation_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND id = ANY ((SELECT scope_conversations())::uuid[])",
                command="SELECT",
                name="conversation_shared",
            ),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("import_key", ""), _negated=True),
                fields=("owner", "import_key"),
                name="imported_once",
            ),
        ),
        migrations.AddIndex(
            model_name="branch",
            index=models.Index(fields=["conversation", "fork_position"], name="branch_forks"),
        ),
        migrations.AddConstraint(
            model_name="branch",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="branch_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="branch",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                command="SELECT",
                name="branch_shared",
            ),
        ),
        migrations.AddConstraint(
            model_name="branch",
            constraint=models.UniqueConstraint(
                fields=("conversation", "number"), name="branch_number"
            ),
        ),
        migrations.AddConstraint(
            model_name="artifact",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="artifact_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="artifact",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                command="SELECT",
                name="artifact_shared",
            ),
        ),
        migrations.AddConstraint(
            model_name="artifact",
            constraint=models.UniqueConstraint(fields=("conversation", "key"), name="artifact_key"),
        ),
        migrations.AddConstraint(
            model_name="discard",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                command="ALL",
                name="discard_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="groupshare",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="groupshare_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="groupshare",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND group_id = ANY ((SELECT scope_groups())::int[])",
                command="SELECT",
                name="groupshare_shared",
            ),
        ),
        migrations.AlterUniqueTogether(
            name="groupshare",
            unique_together={("group", "permission", "content_object")},
        ),
        migrations.AddIndex(
            model_name="import",
            index=models.Index(
                condition=models.Q(("due_at", None), _negated=True),
                fields=["due_at"],
                name="import_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="import",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="import_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="membershare",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="membershare_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="membershare",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND user_id = (SELECT scope_member())",
                command="SELECT",
                name="membershare_shared",
            ),
        ),
        migrations.AlterUniqueTogether(
            name="membershare",
            unique_together={("user", "permission", "content_object")},
        ),
        migrations.AddIndex(
            model_name="passage",
            index=django.contrib.postgres.indexes.GinIndex(
                fields=["terms"], gin_pending_list_limit=512, name="passage_terms"
            ),
        ),
        migrations.AddIndex(
            model_name="passage",
            index=models.Index(fields=["owner", "at", "checkpoint_id"], name="passage_recent"),
        ),
        migrations.AddIndex(
            model_name="passage",
            index=models.Index(fields=["conversation"], name="passage_by_conversation"),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR conversation_id = ANY ((SELECT scope_conversations())::uuid[]))",
                command="INSERT",
                name="passage_write",
            ),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR conversation_id = ANY ((SELECT scope_conversations())::uuid[])) AND terms @@ nullif(current_setting('agentstate.search', true), '')::tsquery",
                command="ALL",
                name="passage_search",
            ),
        ),
        migrations.AddConstraint(
            model_name="prompt",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="prompt_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="prompt",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                command="SELECT",
                name="prompt_shared",
            ),
        ),
        migrations.AddConstraint(
            model_name="prompt",
            constraint=models.UniqueConstraint(
                fields=("conversation", "digest"), name="prompt_digest"
            ),
        ),
    ]
