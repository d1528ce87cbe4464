import datetime
from typing import Any

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies
from agentstate.accounts import scope

# For the chats that are deleted already, the period begins now.
DELETED_SO_FAR = """
INSERT INTO conversations_deletedconversation (organisation_id, owner_id, conversation_id)
SELECT DISTINCT organisation_id, user_id, conversation_id FROM audit_event gone
WHERE action = 'conversation.deleted' AND user_id NOTNULL
    AND NOT EXISTS (SELECT FROM conversations_conversation WHERE id = gone.conversation_id)
"""


def note_deleted_so_far(apps: Any, editor: Any) -> None:
    with scope.everywhere():
        editor.execute(DELETED_SO_FAR)


class Migration(migrations.Migration):
    dependencies = [
        ("audit", "0003_safe_defaults"),
        ("accounts", "0007_safe_defaults"),
        ("conversations", "0009_rehearsals"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="conversation", name="repeats", field=models.UUIDField(null=True)
        ),
        migrations.AddField(
            model_name="conversation",
            name="speaker",
            field=models.CharField(blank=True, db_default="", default="", max_length=16),
        ),
        migrations.AddField(
            model_name="retention",
            name="quotes_for",
            field=models.DurationField(
                db_default=datetime.timedelta(days=90), default=datetime.timedelta(days=90)
            ),
        ),
        migrations.CreateModel(
            name="DeletedConversation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("conversation_id", models.UUIDField()),
                ("deleted_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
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
                        name="deletedconversation_scope",
                    )
                ],
            },
        ),
        migrations.RunPython(note_deleted_so_far, migrations.RunPython.noop),
    ]
