import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0009_review_desk"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="approvalrequest",
            name="undo_after",
            field=models.DurationField(null=True),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="undo_asker",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="undo_tool",
            field=models.CharField(blank=True, db_default="", max_length=64),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="undoes",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="approvalrequest",
            name="undone_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="activity",
            name="kind",
            field=models.CharField(
                choices=[
                    ("requested", "Requested"),
                    ("voted", "Voted"),
                    ("retracted", "Retracted"),
                    ("commented", "Commented"),
                    ("kept", "Kept"),
                    ("edited", "Edited"),
                    ("escalated", "Escalated"),
                    ("rerouted", "Rerouted"),
                    ("passed", "Passed"),
                    ("assigned", "Assigned"),
                    ("approved", "Approved"),
                    ("rejected", "Rejected"),
                    ("expired", "Expired"),
                    ("cancelled", "Cancelled"),
                    ("executed", "Executed"),
                    ("failed", "Failed"),
                    ("undone", "Undone"),
                    ("checked", "Checked"),
                    ("objected", "Objected"),
                ],
                max_length=9,
            ),
        ),
    ]
