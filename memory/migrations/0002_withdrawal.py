import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0003_member_password_links"),
        ("conversations", "0002_branch_named_by"),
        ("memory", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Withdrawal",
            fields=[
                ("checkpoint_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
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
                "indexes": [models.Index(fields=["owner", "at"], name="withdrawal_by_owner")],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(owner_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="withdrawal_scope",
                    )
                ],
            },
        ),
    ]
