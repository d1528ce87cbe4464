import datetime
import uuid

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import accounts.clock
import accounts.policies
import audit.exact


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("approvals", "0001_initial"),
        ("conversations", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                ("input", audit.exact.ExactField(null=True)),
                ("asked_with", audit.exact.ExactField(null=True)),
                ("declaration", audit.exact.ExactField(null=True)),
                ("input_digest", models.CharField(blank=True, max_length=64)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("needs_attention", "Needs Attention"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=15,
                    ),
                ),
                ("detail", models.TextField(blank=True)),
                ("steps", models.PositiveIntegerField(default=0)),
                ("failures", models.PositiveIntegerField(default=0)),
                ("crashes", models.PositiveIntegerField(default=0)),
                ("input_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                ("worked", models.DurationField(default=datetime.timedelta(0))),
                ("stop_requested", models.BooleanField(default=False)),
                ("paused", models.BooleanField(default=False)),
                ("epoch", models.PositiveIntegerField(default=0)),
                ("due_at", models.DateTimeField(null=True)),
                ("claimed_at", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "branch",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
                        to="conversations.branch",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="runs",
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
                    "sender",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("checkpoint_id", models.BigIntegerField()),
                ("position", models.PositiveIntegerField()),
                ("agent_version", models.CharField(max_length=64)),
                ("tool", models.CharField(max_length=64)),
                ("effect", models.CharField(blank=True, max_length=13)),
                ("arguments", audit.exact.ExactField(null=True)),
                ("digest", models.CharField(blank=True, max_length=64)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("started", "Started"),
                            ("unknown", "Unknown"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("rejected", "Rejected"),
                            ("expired", "Expired"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="pending",
                        max_length=9,
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("progress", audit.exact.ExactField(null=True)),
                ("cache_hit", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("unreported", models.BooleanField(default=False)),
                ("late_result", audit.exact.ExactField(null=True)),
                (
                    "approval",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="approvals.approvalrequest",
                    ),
                ),
                (
                    "branch",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
                        to="conversations.branch",
                    ),
                ),
                (
                    "confirmation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="approvals.approvalrequest",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="calls",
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
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="calls",
                        to="runtime.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OutsideEvent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("data", audit.exact.ExactField(null=True)),
                ("idempotency_key", models.CharField(blank=True, max_length=255)),
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("taken_at", models.DateTimeField(null=True)),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outside_events",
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
                    "sender",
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
                    accounts.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="outsideevent_scope",
                    ),
                    accounts.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                        command="SELECT",
                        name="outsideevent_shared",
                    ),
                ],
            },
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("due_at", None), _negated=True),
                fields=["organisation", "due_at"],
                name="run_due",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("claimed_at", None), _negated=True),
                fields=["organisation"],
                name="run_claimed",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                fields=["organisation", "status", "created_at"], name="run_by_status"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["organisation", "created_at", "id"], name="run_by_time"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["branch", "created_at"], name="run_by_branch"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["owner", "created_at", "id"], name="run_by_owner"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("finished_at", None)), fields=["branch"], name="run_unfinished"
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="run_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                command="SELECT",
                name="run_shared",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("finished_at", None), ("started_at__isnull", False)),
                fields=("branch",),
                name="one_active_run_per_branch",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key", ""), _negated=True),
                fields=("conversation", "idempotency_key"),
                name="message_sent_once",
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(
                    ("status__in", ["started", "unknown", "succeeded"]),
                    models.Q(("effect", "read"), _negated=True),
                ),
                fields=["conversation", "branch", "position"],
                name="call_effects",
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(
                    ("cache_hit", False), ("effect", "read"), ("status", "succeeded")
                ),
                fields=["digest", "started_at"],
                name="call_cache",
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("unreported", True)),
                fields=["conversation"],
                name="call_untold",
            ),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                condition=models.Q(("status", "unknown")),
                fields=["organisation"],
                name="call_unknown",
            ),
        ),
        migrations.AddConstraint(
            model_name="toolcall",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="toolcall_scope",
            ),
        ),
        migrations.AddConstraint(
            model_name="toolcall",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND conversation_id = ANY ((SELECT scope_conversations())::uuid[])",
                command="SELECT",
                name="toolcall_shared",
            ),
        ),
        migrations.AddConstraint(
            model_name="toolcall",
            constraint=models.UniqueConstraint(
                fields=("branch", "position"), name="one_call_per_result"
            ),
        ),
    ]
