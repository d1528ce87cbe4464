import django.db.models.deletion
import django.db.models.functions.text
from django.conf import settings
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0008_no_older_processes"),
    ]

    operations = [
        migrations.AddField(
            model_name="group",
            name="external_id",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="member",
            name="manager",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="reports",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AlterField(
            model_name="group",
            name="title",
            field=models.CharField(max_length=256),
        ),
        migrations.AlterField(
            model_name="member",
            name="role",
            field=models.CharField(
                choices=[
                    ("user", "User"),
                    ("auditor", "Auditor"),
                    ("reviewer", "Reviewer"),
                    ("admin", "Admin"),
                ],
                default="user",
                max_length=8,
            ),
        ),
        migrations.CreateModel(
            name="DirectoryEntry",
            fields=[
                (
                    "member",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="directory_entry",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("user_name", models.CharField(max_length=255)),
                ("external_id", models.CharField(blank=True, max_length=255)),
                ("manager_reference", models.CharField(blank=True, max_length=255)),
                ("attributes", models.JSONField(default=dict)),
                ("is_suspended", models.BooleanField(default=False)),
                ("is_deleted", models.BooleanField(default=False)),
                ("changed_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
                (
                    "organisation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="accounts.organisation",
                    ),
                ),
            ],
            options={
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (coalesce(member_id = (SELECT scope_member()), true) OR false)",
                        command="ALL",
                        name="directoryentry_scope",
                    ),
                    models.UniqueConstraint(
                        models.F("organisation"),
                        django.db.models.functions.text.Lower("user_name"),
                        condition=models.Q(("is_deleted", False)),
                        name="directory_user_name",
                    ),
                ],
            },
        ),
    ]
