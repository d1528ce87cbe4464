import django.db.models.deletion
from django.db import migrations, models

JOBS_SO_FAR = """
SELECT set_config('agentstate.organisation', '*', true);
SET CONSTRAINTS ALL IMMEDIATE;
WITH unfinished AS (
    UPDATE approvals_notification SET job_id = nextval('jobs_job_id_seq') WHERE due_at IS NOT NULL RETURNING *
)
INSERT INTO jobs_job (id, organisation_id, kind, subject, lane, due_at, epoch, is_held, failures, error)
SELECT job_id, organisation_id, 'notification', '', coalesce('webhook ' || webhook_id, 'email'), due_at, 0, false, tries, ''
FROM unfinished;
"""


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0007_foreign_keys"),
        ("jobs", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="notification",
            name="job",
            field=models.OneToOneField(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="jobs.job",
            ),
        ),
        migrations.RunSQL([JOBS_SO_FAR]),
        migrations.RemoveIndex(
            model_name="notification",
            name="notification_due",
        ),
        migrations.RemoveField(
            model_name="notification",
            name="due_at",
        ),
    ]
