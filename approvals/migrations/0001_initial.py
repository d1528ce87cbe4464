import datetime
import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.exact
import agentstate.core.policies

FUNCTIONS = """
CREATE FUNCTION scope_queues() RETURNS bigint[] STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
    RETURN ARRAY(
        SELECT content_object_id FROM approvals_membergrant WHERE user_id = (SELECT scope_member())
        UNION SELECT content_object_id FROM approvals_groupgrant
        WHERE group_id = ANY ((SELECT scope_groups())::int[])
    );
END $$;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("auth", "0012_alter_user_first_name_max_length"),
        ("conversations", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RunSQL(FUNCTIONS),
        migrations.CreateModel(
            name="Queue",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64)),
                ("deadline", models.DurationField(default=datetime.timedelta(days=7))),
                (
                    "escalate_to",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="approvals.queue",
                    ),
                ),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="queues",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
                "permissions": [
                    ("review_at_level_1", "Can review at level 1"),
                    ("review_at_level_2", "Can review at level 2"),
                    ("review_at_level_3", "Can review at level 3"),
                    ("review_at_level_4", "Can review at level 4"),
                    ("review_at_level_5", "Can review at level 5"),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="queue_scope",
                    ),
                    models.UniqueConstraint(fields=("organisation", "name"), name="queue_name"),
                ],
            },
        ),
        migrations.CreateModel(
            name="MemberGrant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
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
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="member_grants",
                        to="approvals.queue",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "constraints": [
                    agentstate.core.policies.Policy(
                        "(SELECT true FROM approvals_queue parent WHERE parent.id = content_object_id)",
                        command="ALL",
                        name="membergrant_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="GroupGrant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "group",
                    models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="auth.group"),
                ),
                (
                    "permission",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to="auth.permission"
                    ),
                ),
                (
                    "content_object",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="group_grants",
                        to="approvals.queue",
                    ),
                ),
            ],
            options={
                "abstract": False,
                "constraints": [
                    agentstate.core.policies.Policy(
                        "(SELECT true FROM approvals_queue parent WHERE parent.id = content_object_id)",
                        command="ALL",
                        name="groupgrant_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ApprovalRequest",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("executed", "Executed"),
                            ("failed", "Failed"),
                        ],
                        default="pending",
                        max_length=9,
                    ),
                ),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("decided_at", models.DateTimeField(null=True)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("tool", models.CharField(max_length=64)),
                ("arguments", agentstate.core.exact.ExactField()),
                ("schema", agentstate.core.exact.ExactField(null=True)),
                ("reason", agentstate.core.exact.ExactField()),
                ("revision", models.PositiveIntegerField(default=1)),
                ("level", models.PositiveSmallIntegerField(default=1)),
                ("reviewers", models.PositiveSmallIntegerField(default=1)),
                (
                    "voters",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("due_at", models.DateTimeField()),
                ("escalated", models.BooleanField(default=False)),
                ("agent", models.CharField(blank=True, max_length=64)),
                ("checkpoint_id", models.BigIntegerField(null=True)),
                ("run_id", models.UUIDField(null=True)),
                ("call_id", models.UUIDField(null=True)),
                (
                    "conversation",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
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
                    "requester",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "escalate_to",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="approvals.queue",
                    ),
                ),
                (
                    "queue",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="approvals.queue",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["requester", "created_at"], name="request_by_requester"),
                    models.Index(
                        fields=["organisation", "created_at", "id"], name="request_by_time"
                    ),
                    models.Index(
                        condition=models.Q(("status", "pending")),
                        fields=["organisation", "due_at", "id"],
                        name="request_inbox",
                    ),
                    models.Index(
                        condition=models.Q(("status", "pending")),
                        fields=["due_at"],
                        name="request_due",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(requester_id = (SELECT scope_member()), true) OR queue_id = ANY ((SELECT scope_queues())::bigint[]))",
                        command="ALL",
                        name="request_scope",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("idempotency_key", ""), _negated=True),
                        fields=("requester", "idempotency_key"),
                        name="request_filed_once",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "tool",
                    models.CharField(
                        max_length=64,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}\\Z",
                                "Use up to 64 letters, digits, dots, - and _.",
                            )
                        ],
                    ),
                ),
                ("blocked", models.BooleanField(default=False)),
                (
                    "level",
                    models.PositiveSmallIntegerField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(5),
                        ],
                    ),
                ),
                (
                    "reviewers",
                    models.PositiveSmallIntegerField(
                        default=1,
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10),
                        ],
                    ),
                ),
                ("deadline", models.DurationField(blank=True, null=True)),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rules",
                        to="accounts.organisation",
                    ),
                ),
                (
                    "queue",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="approvals.queue",
                    ),
                ),
            ],
            options={
                "ordering": ["tool"],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true)",
                        command="ALL",
                        name="rule_scope",
                    ),
                    models.UniqueConstraint(
                        fields=("organisation", "tool"), name="one_rule_per_tool"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("url", models.CharField(max_length=2000)),
                ("secret", models.CharField(max_length=100)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="webhooks",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="webhook_scope",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Notification",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("payload", models.JSONField()),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "due_at",
                    models.DateTimeField(db_default=agentstate.core.clock.Now(), null=True),
                ),
                ("tries", models.PositiveIntegerField(default=0)),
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
                    "recipient",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="approvals.approvalrequest",
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="approvals.webhook",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["due_at"],
                        name="notification_due",
                    ),
                    models.Index(fields=["organisation", "created_at"], name="notification_log"),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="notification_scope",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("webhook__isnull", True), ("recipient__isnull", True), _connector="XOR"
                        ),
                        name="one_destination",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Activity",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("requested", "Requested"),
                            ("voted", "Voted"),
                            ("commented", "Commented"),
                            ("edited", "Edited"),
                            ("escalated", "Escalated"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                            ("executed", "Executed"),
                            ("failed", "Failed"),
                        ],
                        max_length=9,
                    ),
                ),
                ("at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("revision", models.PositiveIntegerField()),
                ("comment", agentstate.core.exact.ExactField()),
                ("details", agentstate.core.exact.ExactField(null=True)),
                (
                    "actor",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "request",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="activity",
                        to="approvals.approvalrequest",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "(SELECT true FROM approvals_approvalrequest parent WHERE parent.id = request_id)",
                        command="ALL",
                        name="activity_scope",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("kind", "voted")),
                        fields=("request", "revision", "actor"),
                        name="one_vote_per_reviewer",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("error", models.TextField(blank=True)),
                (
                    "notification",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="approvals.notification",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "(SELECT true FROM approvals_notification parent WHERE parent.id = notification_id)",
                        command="ALL",
                        name="attempt_scope",
                    )
                ],
            },
        ),
        migrations.AlterUniqueTogether(
            name="membergrant",
            unique_together={("user", "permission", "content_object")},
        ),
        migrations.AlterUniqueTogether(
            name="groupgrant",
            unique_together={("group", "permission", "content_object")},
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="approvalrequest",
            trigger=pgtrigger.compiler.Trigger(
                name="states",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    declare="DECLARE _is_valid_transition BOOLEAN;",
                    func='SELECT CONCAT(OLD."status", \':\', NEW."status") = ANY(\'{pending:approved,pending:rejected,pending:expired,pending:cancelled,approved:executed,approved:failed,approved:cancelled}\'::text[]) INTO _is_valid_transition; IF (_is_valid_transition IS FALSE AND OLD."status" IS DISTINCT FROM NEW."status") THEN RAISE EXCEPTION \'pgtrigger: Invalid transition of field "status" from "%" to "%" on table %\', OLD."status", NEW."status", TG_TABLE_NAME; ELSE RETURN NEW; END IF;',
                    hash="9dba75607cf53fd280447737da1c002e75addbdb",
                    operation="UPDATE",
                    pgid="pgtrigger_states_4187c",
                    table="approvals_approvalrequest",
                    when="BEFORE",
                ),
            ),
        ),
        pgtrigger.migrations.AddTrigger(
            model_name="approvalrequest",
            trigger=pgtrigger.compiler.Trigger(
                name="approved_as_seen",
                sql=pgtrigger.compiler.UpsertTriggerSql(
                    condition="WHEN (OLD.tool <> NEW.tool OR (OLD.arguments::text <> NEW.arguments::text AND (OLD.status <> 'pending' OR OLD.revision = NEW.revision)))",
                    func="RAISE EXCEPTION 'pgtrigger: Cannot update rows from % table', TG_TABLE_NAME;",
                    hash="c27858bef251afe813eaa5fc4300acd7418b7053",
                    operation="UPDATE",
                    pgid="pgtrigger_approved_as_seen_424d5",
                    table="approvals_approvalrequest",
                    when="BEFORE",
                ),
            ),
        ),
    ]
