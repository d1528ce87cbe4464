import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0007_safe_defaults"),
        ("conversations", "0010_safe_defaults"),
        ("runtime", "0009_rehearsals"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="exchange",
            name="asked_at",
            field=models.DateTimeField(db_default=agentstate.core.clock.Now()),
        ),
        migrations.AddField(
            model_name="exchange",
            name="request_digest",
            field=models.CharField(blank=True, db_default="", max_length=64),
        ),
        migrations.CreateModel(
            name="McpSession",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("server", models.CharField(max_length=64)),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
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
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="mcpsession_scope",
                    ),
                    models.UniqueConstraint(
                        fields=("conversation", "owner", "server"), name="one_mcp_session"
                    ),
                ],
            },
        ),
    ]
