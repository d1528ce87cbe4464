import django.db.models.deletion
from django.db import migrations, models

import agentstate.core.clock
import agentstate.core.policies


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("accounts", "0008_no_older_processes"),
    ]

    operations = [
        migrations.CreateModel(
            name="Job",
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
                            ("notification", "Sending a notification"),
                            ("import", "Importing a file"),
                            ("distillation", "Drawing memories out of a chat"),
                            ("file_removal", "Deleting files from storage"),
                            ("rehearsal", "A rehearsal"),
                            ("command_rehearsal", "A rehearsal from the command line"),
                        ],
                        max_length=20,
                    ),
                ),
                ("subject", models.TextField(blank=True)),
                ("lane", models.CharField(max_length=64)),
                ("due_at", models.DateTimeField()),
                ("epoch", models.IntegerField(default=0)),
                ("is_held", models.BooleanField(default=False)),
                ("failures", models.IntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(db_default=agentstate.core.clock.Now())),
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
                "indexes": [
                    models.Index(fields=["due_at"], name="job_due"),
                    models.Index(fields=["kind", "lane", "due_at"], name="job_by_lane"),
                ],
                "constraints": [
                    agentstate.core.policies.Policy(
                        "coalesce(organisation_id = (SELECT scope_organisation()), true) AND (SELECT scope_member()) IS NULL",
                        command="ALL",
                        name="job_scope",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("is_held", True)),
                        fields=("kind", "lane"),
                        name="one_job_held_per_lane",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("kind", "distillation")),
                        fields=("subject",),
                        name="one_job_per_chat",
                    ),
                ],
            },
        ),
    ]
