import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
import pgvector.django.vector
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.exact
import agentstate.core.policies

HALVE_VECTORS = """
DO $$ BEGIN
    -- Half as much for recall to read, from pgvector 0.7 on.
    IF to_regtype('halfvec') IS NOT NULL THEN
        ALTER TABLE memory_snippet ALTER vector TYPE halfvec;
    END IF;
END $$;
"""


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        ("conversations", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Memory",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("line", models.UUIDField(db_index=True, default=uuid.uuid4)),
                ("agent", models.CharField(blank=True, max_length=64)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("fact", "Fact"),
                            ("decision", "Decision"),
                            ("preference", "Preference"),
                            ("session", "Session"),
                            ("item", "Item"),
                        ],
                        max_length=10,
                    ),
                ),
                (
                    "namespace",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), default=list, size=None
                    ),
                ),
                ("key", models.TextField(blank=True)),
                ("text", agentstate.core.exact.ExactField()),
                ("value", agentstate.core.exact.ExactField(null=True)),
                ("digest", models.CharField(max_length=32)),
                (
                    "origin",
                    models.CharField(
                        choices=[
                            ("person", "Person"),
                            ("agent", "Agent"),
                            ("distillation", "Distillation"),
                        ],
                        max_length=12,
                    ),
                ),
                ("conversation_id", models.UUIDField(null=True)),
                ("checkpoint_id", models.BigIntegerField(null=True)),
                (
                    "run_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), default=list, size=None
                    ),
                ),
                ("said_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("superseded_at", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField(null=True)),
                ("slides_by", models.DurationField(null=True)),
                (
                    "author",
                    models.ForeignKey(
                        db_index=False,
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
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["organisation", "owner", "kind", "created_at"],
                        name="memory_by_kind",
                    ),
                    models.Index(fields=["digest"], name="memory_repeat"),
                    models.Index(
                        condition=models.Q(("conversation_id", None), _negated=True),
                        fields=["conversation_id"],
                        name="memory_source",
                    ),
                    models.Index(
                        condition=models.Q(("expires_at", None), _negated=True),
                        fields=["expires_at"],
                        name="memory_expiry",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND ((SELECT scope_member()) IS NULL OR owner_id = (SELECT scope_member()))",
                        command="ALL",
                        name="memory_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND owner_id IS NULL",
                        command="SELECT",
                        name="memory_common",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(
                            ("superseded_at", None), models.Q(("key", ""), _negated=True)
                        ),
                        fields=("organisation", "owner", "agent", "kind", "namespace", "key"),
                        name="one_value_per_key",
                        nulls_distinct=False,
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("superseded_at", None)),
                        fields=("line",),
                        name="one_current_version",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Recollection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("branch_id", models.BigIntegerField()),
                ("position", models.PositiveIntegerField()),
                ("run_id", models.UUIDField(db_index=True)),
                (
                    "memory_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), default=list, size=None
                    ),
                ),
                (
                    "snippet_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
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
                "indexes": [models.Index(fields=["owner"], name="recollection_by_owner")],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="recollection_scope",
                    ),
                    models.UniqueConstraint(fields=("branch_id", "position"), name="one_per_step"),
                ],
            },
        ),
        migrations.CreateModel(
            name="Snippet",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "shelf",
                    models.SmallIntegerField(choices=[(1, "Turn"), (2, "Memory"), (3, "Item")]),
                ),
                ("at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                ("checkpoint_id", models.BigIntegerField(null=True)),
                ("branch_id", models.BigIntegerField(default=0)),
                ("position", models.PositiveIntegerField(default=0)),
                ("run_id", models.UUIDField(null=True)),
                ("is_reply", models.BooleanField(default=False)),
                ("outdated", models.BooleanField(default=False)),
                ("distil_at", models.DateTimeField(null=True)),
                ("distil_tries", models.PositiveSmallIntegerField(default=0)),
                ("start", models.PositiveIntegerField()),
                ("end", models.PositiveIntegerField()),
                ("terms", models.BinaryField()),
                ("model", models.TextField(blank=True)),
                ("vector", pgvector.django.vector.VectorField(null=True)),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="conversations.conversation",
                    ),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="snippets",
                        to="memory.memory",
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
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(
                        fields=["organisation", "owner", "shelf", "at"],
                        include=("id", "branch_id", "position", "outdated", "terms"),
                        name="snippet_terms",
                    ),
                    models.Index(
                        fields=["organisation", "owner", "shelf", "at"],
                        include=("id", "model", "vector"),
                        name="snippet_vectors",
                    ),
                    models.Index(fields=["model", "id"], name="snippet_by_model"),
                    models.Index(
                        condition=models.Q(("run_id", None), _negated=True),
                        fields=["run_id"],
                        name="snippet_by_run",
                    ),
                    models.Index(
                        condition=models.Q(("distil_at", None), _negated=True),
                        fields=["distil_at"],
                        name="snippet_due",
                    ),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND ((SELECT scope_member()) IS NULL OR owner_id = (SELECT scope_member()))",
                        command="ALL",
                        name="snippet_scope",
                    ),
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND owner_id IS NULL",
                        command="SELECT",
                        name="snippet_common",
                    ),
                ],
            },
        ),
        migrations.RunSQL(HALVE_VECTORS),
    ]
