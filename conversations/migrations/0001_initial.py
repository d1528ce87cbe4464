import uuid

import django.db.models.deletion
import pgtrigger.compiler
import pgtrigger.migrations
from django.conf import settings
from django.db import migrations, models

import accounts.clock
import accounts.policies
import audit.exact


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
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
            ],
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("agent", models.CharField(max_length=64)),
                ("title", models.CharField(blank=True, max_length=200)),
                ("created_at", models.DateTimeField(db_default=accounts.clock.Now())),
                ("updated_at", models.DateTimeField(db_default=accounts.clock.Now())),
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
        ),
        migrations.AddField(
            model_name="branch",
            name="conversation",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="branches",
                to="conversations.conversation",
            ),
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
                ("state_version", models.PositiveSmallIntegerField(default=1)),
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
                "constraints": [
                    accounts.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="checkpoint_scope",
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
        migrations.AddConstraint(
            model_name="conversation",
            constraint=accounts.policies.Policy(
                "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                command="ALL",
                name="conversation_scope",
            ),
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
            constraint=models.UniqueConstraint(
                fields=("conversation", "number"), name="branch_number"
            ),
        ),
    ]
