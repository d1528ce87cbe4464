from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="activity",
            name="one_vote_per_reviewer",
        ),
        migrations.AddField(
            model_name="activity",
            name="retracted",
            field=models.BooleanField(db_default=False, default=False),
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
        migrations.AddConstraint(
            model_name="activity",
            constraint=models.UniqueConstraint(
                condition=models.Q(("kind", "voted"), ("retracted", False)),
                fields=("request", "revision", "actor"),
                name="one_vote_per_reviewer",
            ),
        ),
    ]
